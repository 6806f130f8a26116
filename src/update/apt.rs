//! Debian and Ubuntu. Where unattended-upgrades is installed, its origins define what a security update is, and it does
//! the installing. apt honours holds either way.

use super::{
    Error,
    origins::{self, Release},
    tools::{Plan, Tools, incomplete, words},
};
use crate::base::{
    secret::shorten_urls,
    settings::{Scope, matches_any},
};
use std::collections::BTreeMap;

const KEEP_CONFIGURATION: &str = "-o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold";

/// python-apt reads the host's settings a second time, over ours. With `Automatic-Reboot` among them, unattended-upgrades
/// would then reboot without a drain.
const RUN_UNATTENDED: &str = "import apt_pkg, runpy; \
    apt_pkg.read_config_file = apt_pkg.read_config_dir = lambda *_: None; \
    runpy.run_path('/usr/bin/unattended-upgrade', run_name='__main__')";

pub struct Apt<'a>(pub &'a Tools);

struct Upgrade {
    version: String,
    is_new: bool,
    is_security: bool,
}

impl Apt<'_> {
    pub async fn refresh(&self) -> Result<(), Error> {
        let output = self.0.output("apt-get update", words("apt-get -q update -o APT::Update::Error-Mode=any")).await?;
        // apt before 2.1.16 ignores the option and exits 0.
        match output.lines().find(|line| line.starts_with("W: Failed to fetch")) {
            Some(line) => Err(format!("apt-get update: {}", shorten_urls(line)).into()),
            None if self.releases().await?.is_empty() => Err("apt has no source of packages; check /etc/apt".into()),
            None => Ok(()),
        }
    }

    async fn releases(&self) -> Result<Vec<Release>, Error> {
        let output = self.0.output("apt-cache policy", words("apt-cache policy")).await?;
        if !output.contains("Pinned packages:") {
            return Err(incomplete("apt-cache policy"));
        }
        Ok(Release::all_in(&output))
    }

    pub async fn plan(&self) -> Result<Plan, Error> {
        let audit = self.0.run(words("dpkg --audit")).await?;
        if let Some(package) = half_installed(&audit.output) {
            return Err(format!("package {package} is only half installed; run `dpkg --configure -a`").into());
        }
        let (settings, places) = (&self.0.settings, &self.0.host.places);
        let available = self.simulate(words("apt-get --with-new-pkgs upgrade")).await?;
        let held_back: Vec<_> = available.keys().filter(|name| matches_any(&settings.exclude, name)).cloned().collect();
        let is_unattended = settings.scope == Scope::Security && places.has("usr/bin/unattended-upgrade");
        let cut_off = match settings.scope {
            Scope::Security if !is_unattended => origins::none_for_security(&self.releases().await?),
            Scope::Security | Scope::All => None,
        };
        if available.is_empty() {
            return Ok(Plan { cut_off, ..Plan::default() });
        }
        if is_unattended {
            return Ok(Plan { held_back, ..self.plan_unattended(&available).await? });
        }

        // A pin also keeps back whatever would pull an excluded package in.
        let pins = settings.exclude.iter().map(|glob| format!("Package: {glob}\nPin: version *\nPin-Priority: -1\n\n"));
        let pins: String = pins.chain([self.0.host_file("etc/apt/preferences")?]).collect();
        let mut command = words(&format!(
            "apt-get -q -y --no-remove -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=300 {KEEP_CONFIGURATION} -o"
        ));
        command.push(format!("Dir::Etc::Preferences={}", self.0.write("apt-preferences", &(pins + "\n"))?));
        let upgrade = [command.clone(), words("--with-new-pkgs upgrade")].concat();
        let mut chosen = self.simulate(upgrade.clone()).await?;
        if settings.scope == Scope::All {
            command = upgrade;
        } else {
            chosen.retain(|_, upgrade| upgrade.is_security && !upgrade.is_new);
            if !chosen.is_empty() {
                // Without `--mark-auto`, naming a package would mark it as installed by hand.
                command.extend(words("--only-upgrade --mark-auto install").into_iter().chain(chosen.into_keys()));
                chosen = self.simulate(command.clone()).await?;
            }
        }
        Ok(Plan {
            packages: chosen.into_iter().map(|(name, upgrade)| (name, upgrade.version)).collect(),
            held_back,
            cut_off,
            download: Some([command.clone(), words("--download-only")].concat()),
            install: command,
        })
    }

    /// Its dry run downloads too.
    async fn plan_unattended(&self, available: &BTreeMap<String, Upgrade>) -> Result<Plan, Error> {
        let blacklist: String =
            self.0.settings.exclude.iter().map(|glob| format!("  \"{}\";\n", regex(glob))).collect();
        // `APT_CONFIG` is read first and loses to the drop-ins. The main file is read last.
        let overrides = format!(
            "{}\nUnattended-Upgrade::Automatic-Reboot \"false\";\nUnattended-Upgrade::InstallOnShutdown \"false\";\n\
             Dpkg::Use-Pty \"0\";\n#clear Unattended-Upgrade::Update-Days;\nUnattended-Upgrade::Package-Blacklist {{\n{blacklist}}};\n",
            self.0.host_file("etc/apt/apt.conf")?
        );
        let pointer = format!("Dir::Etc::main \"{}\";\n", self.0.write("apt-overrides.conf", &overrides)?);
        let mut command = vec![format!("APT_CONFIG={}", self.0.write("apt.conf", &pointer)?)];
        command.extend(["/usr/bin/python3", "-I", "-c", RUN_UNATTENDED, "--verbose"].map(Into::into));
        let ended = self.0.run([command.clone(), words("--dry-run")].concat()).await?;
        let listed = ended.output.lines().find_map(|line| line.strip_prefix("Packages that will be upgraded:"));
        let names: Vec<_> = listed.unwrap_or_default().split_whitespace().collect();
        if !ended.succeeded() && names.is_empty() {
            return Err(self.0.failure("unattended-upgrade --dry-run", &ended));
        }
        if listed.is_none() && !ended.output.contains("No packages found that can be upgraded") {
            return Err(format!(
                "unattended-upgrade --dry-run did not say what it would do, and {}",
                ended.complaint()
            )
            .into());
        }
        let cut_off =
            if names.is_empty() { origins::none_allowed(&ended.output, &self.releases().await?) } else { None };
        let version = |name: &str| available.get(name).map(|upgrade| upgrade.version.clone()).unwrap_or_default();
        Ok(Plan {
            packages: names.iter().map(|name| ((*name).into(), version(name))).collect(),
            install: command,
            cut_off,
            ..Plan::default()
        })
    }

    async fn simulate(&self, command: Vec<String>) -> Result<BTreeMap<String, Upgrade>, Error> {
        let output = self.0.output("apt-get --simulate", [command, words("--simulate")].concat()).await?;
        simulated(&output).ok_or_else(|| incomplete("apt-get --simulate"))
    }
}

/// `None` unless it lists as many as its summary says: `2 upgraded, 1 newly installed, 0 to remove and 0 not upgraded.`
fn simulated(output: &str) -> Option<BTreeMap<String, Upgrade>> {
    let announced = output.lines().find_map(|line| {
        let (upgraded, rest) = line.split_once(" upgraded, ")?;
        upgraded.parse::<usize>().ok()?.checked_add(rest.split_once(" newly installed")?.0.parse().ok()?)
    });
    let upgrades: BTreeMap<_, _> = output.lines().filter_map(upgrade).collect();
    (upgrades.len() >= announced?).then_some(upgrades)
}

/// `Inst libc6 [2.36-9] (2.36-9+deb12u1 Debian-Security:12/stable-security [amd64])`
fn upgrade(line: &str) -> Option<(String, Upgrade)> {
    let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
    let (version, origins) = rest.split_once('(')?.1.split_once(' ')?;
    let is_security = origins.split(')').next()?.to_lowercase().contains("security");
    Some((name.into(), Upgrade { version: version.into(), is_new: !rest.starts_with('['), is_security }))
}

/// The first package in a paragraph of `dpkg --audit` about an unfinished install. Others are about missing checksums.
fn half_installed(audit: &str) -> Option<&str> {
    let is_unfinished = |paragraph: &&str| {
        ["half", "not yet configured", "in a mess", "trigger"]
            .iter()
            .any(|word| paragraph.lines().take_while(|line| !line.starts_with(' ')).any(|line| line.contains(word)))
    };
    audit
        .split("\n\n")
        .filter(is_unfinished)
        .find_map(|paragraph| paragraph.lines().find(|line| line.starts_with(' '))?.split_whitespace().next())
}

/// unattended-upgrades anchors its patterns only at the start, and apt's syntax has no backslash.
fn regex(glob: &str) -> String {
    let piece = |c| match c {
        '*' => ".*".into(),
        '?' => ".".into(),
        '.' | '+' => format!("[{c}]"),
        _ => String::from(c),
    };
    glob.chars().map(piece).chain(["$".into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simulated_line_tells_new_packages_and_security_updates() {
        let read =
            |line| upgrade(line).map(|(name, it)| format!("{name} {} {} {}", it.version, it.is_new, it.is_security));
        let libc = "Inst libc6 [2.36-9] (2.36-9+deb12u1 Debian-Security:12/stable-security [amd64])";
        assert_eq!(read(libc).unwrap(), "libc6 2.36-9+deb12u1 false true");
        assert_eq!(
            read("Inst a:i386 (1:2 Debian:12.5/stable [i386]) [security-tool:amd64 ]").unwrap(),
            "a:i386 1:2 true false"
        );
        assert_eq!(read("Conf libc6 (2.36-9 Debian:12.5/stable [amd64])"), None);
    }

    #[test]
    fn output_that_is_lost_or_cut_short_is_no_answer() {
        let whole =
            "1 upgraded, 0 newly installed, 0 to remove and 0 not upgraded.\nInst a [1] (2 Debian:12/stable [all])\n";
        let count = |output: &str| simulated(output).map(|upgrades| upgrades.len());
        assert_eq!([whole, &whole[..70], "", "Reading package lists...\n"].map(count), [Some(1), None, None, None]);
        assert_eq!(count("0 upgraded, 0 newly installed, 0 to remove and 3 not upgraded.\n"), Some(0));
    }

    #[test]
    fn only_an_unfinished_install_counts_in_an_audit() {
        let checksums =
            "The following packages are missing the md5sums control file in the\ndatabase:\n half-life  A game\n";
        let unfinished = "The following packages are only half configured:\n extra  Lab\n";
        assert_eq!(half_installed(checksums), None);
        assert_eq!(half_installed(&format!("{checksums}\n{unfinished}")), Some("extra"));
    }

    #[test]
    fn a_glob_becomes_a_pattern_for_the_whole_name() {
        assert_eq!(regex("g++-1?.*"), "g[+][+]-1.[.].*$");
    }
}
