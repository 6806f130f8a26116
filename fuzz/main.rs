#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("TARGET").expect("run.sh names the target"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| host_upgrader::fuzz::run(&TARGET, bytes));
