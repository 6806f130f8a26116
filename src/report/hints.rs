//! Messages suggest commands in backquotes. This completes them, so that each acts on what the message was about.

use crate::rollout::{
    names::{NodeName, Pool},
    text::one_line,
};

const START: &str = "`host-upgrader ";
/// Those that act on a pool.
const COMMANDS: [&str; 11] =
    ["maintain", "policy", "expedite", "revert", "approve", "pause", "resume", "release", "reboot", "status", "plan"];

#[derive(Clone, Default)]
pub struct Hints {
    pub is_plugin: bool,
    /// Options with their values.
    pub options: Vec<(&'static str, String)>,
}

impl Hints {
    pub fn for_pool(mut self, pool: &Pool) -> Self {
        let had_one = self.options.iter().any(|(option, _)| *option == "--pool");
        self.options.retain(|(option, _)| *option != "--pool");
        self.options.extend((had_one || &**pool != "default").then(|| ("--pool", pool.to_string())));
        self
    }

    pub fn complete(&self, text: &str) -> String {
        let mut parts = text.split(START);
        let mut completed = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let is_ours = |command: &str| COMMANDS.contains(&command.split(' ').next().unwrap_or_default());
            let Some((command, rest)) = part.split_once('`').filter(|(command, _)| is_ours(command)) else {
                completed += &format!("{START}{part}");
                continue;
            };
            let program = if self.is_plugin { "kubectl host-upgrader" } else { "host-upgrader" };
            let missing = self.options.iter().filter(|(option, _)| !command.contains(option));
            let options: String = missing.map(|(option, value)| format!(" {option} {}", quoted(value))).collect();
            completed += &format!("`{program} {command}{options}`{rest}");
        }
        completed
    }
}

/// For what a node says of itself, read somewhere else.
pub fn about_node(text: &str, name: &NodeName) -> String {
    text.replace(" --node`", &format!(" --node {name}`"))
}

fn quoted(value: &str) -> String {
    shlex::try_quote(&one_line(value)).map(Into::into).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_that_act_on_a_pool_are_completed() {
        let hints =
            Hints { is_plugin: true, options: vec![("--context", "my lab".into())] }.for_pool(&Pool::new("gpu"));
        assert_eq!(
            hints.complete("`host-upgrader check`, or `host-upgrader resume --pool a`; `host-upgrader resume`."),
            "`host-upgrader check`, or `kubectl host-upgrader resume --pool a --context 'my lab'`; \
             `kubectl host-upgrader resume --context 'my lab' --pool gpu`."
        );
        assert_eq!(
            Hints::default().for_pool(&Pool::new("default")).complete("`host-upgrader resume`"),
            "`host-upgrader resume`"
        );
    }
}
