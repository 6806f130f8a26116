//! Wording shared by every view of the status.

use std::fmt::Display;
use wildmatch::WildMatch;

/// Control characters, and those that break or reorder a line.
pub fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Foreign text as one bounded line that cannot steer a terminal or add a field to a notification.
pub fn one_line(text: &str) -> String {
    const LIMIT: usize = 1000;
    let mut characters = text.trim().chars().map(|c| if steers_terminal(c) { ' ' } else { c });
    let mut line: String = characters.by_ref().take(LIMIT).collect();
    if characters.next().is_some() {
        line.push('…');
    }
    line
}

/// "a, b, c and 4 more".
pub fn few<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(3).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "; did you mean …?" when one of the candidates is close to what was typed.
pub fn suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // Comparing takes time by its length, and no word of ours is near this.
    let typed = Some(typed).filter(|typed| typed.len() <= 100)?.to_lowercase();
    let scored = candidates.into_iter().map(|word| (strsim::damerau_levenshtein(&typed, &word.to_lowercase()), word));
    let (distance, word) = scored.min()?;
    (distance <= 1 + word.len() / 4).then(|| format!("; did you mean \"{word}\"?"))
}

/// A hash that is the same on every host and in every release (FNV-1a).
pub fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// An error and its causes on one line, without the repeats that some libraries add.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Whether a glob matches the package's name, which may end in its architecture.
pub fn matches_any(globs: &[impl AsRef<str>], package: &str) -> bool {
    let name = package.split(':').next().unwrap_or(package);
    globs.iter().any(|glob| WildMatch::new(glob.as_ref()).matches(name))
}
