fn main() -> std::process::ExitCode {
    host_upgrader::run(std::env::args_os())
}
