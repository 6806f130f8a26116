//! Man pages, completions and the journal catalog, made from the definitions that the program itself uses.

use super::{Exit, Outcome, arguments::Arguments};
use crate::{config::EXAMPLE, report::messages};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use std::{fs, io, path::Path};

const SOURCE: &str = concat!("host-upgrader ", env!("CARGO_PKG_VERSION"));

pub fn run(directory: &Path) -> Outcome {
    fs::create_dir_all(directory)?;
    let mut command = Arguments::command().disable_help_subcommand(true);
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command, "host-upgrader", directory)?;
    }
    command.build();
    let page = |command: &clap::Command| -> io::Result<_> {
        Man::new(command.clone()).section("8").source(SOURCE).generate_to(directory)
    };
    page(&command)?;
    command
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .try_for_each(|command| page(command).map(drop))?;
    fs::write(directory.join("host-upgrader.toml.5"), configuration_page())?;
    fs::write(directory.join("host-upgrader.catalog"), messages::catalog())?;
    Ok(Exit::Success)
}

/// The commented example, laid out as a manual.
fn configuration_page() -> String {
    let roff = |text: &str| format!("\\&{}\n", text.replace('\\', "\\e").replace('-', "\\-"));
    let mut page = format!(
        ".TH HOST-UPGRADER.TOML 5 \"\" \"{SOURCE}\"\n.SH NAME\nhost\\-upgrader.toml \\- configuration of host\\-upgrader\n.SH DESCRIPTION\n"
    );
    let mut comment = String::new();
    for line in EXAMPLE.replace("\n#  ", " ").lines() {
        if let Some(text) = line.strip_prefix("# ") {
            comment += &roff(text);
        } else if let Some(setting) = line.strip_prefix('#') {
            page += &format!(".TP\n.B\n{}{}", roff(setting), std::mem::take(&mut comment));
        } else if line.starts_with('[') {
            page += &format!("{}.SH {line}\n", std::mem::take(&mut comment));
        }
    }
    page + ".SH SEE ALSO\n.BR host\\-upgrader (8)\n"
}
