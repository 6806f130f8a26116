//! The modules that this boot has needed, and those that a kernel on the disk has.

use crate::host::{files, files::children, places::Places};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// A host loads these only to use them, and no device shows that.
#[rustfmt::skip]
const NETWORKING: [&str; 13] = [
    "8021q", "bonding", "br_netfilter", "bridge", "geneve", "ip_vs", "nf_conntrack", "nf_tables", "openvswitch", "team",
    "veth", "vxlan", "wireguard",
];
/// File systems, and layers such as RAID and encryption.
const STORAGE: [&str; 2] = ["kernel/fs/", "kernel/drivers/md/"];
/// Layers of block devices do not nest deeper.
const MOST_LAYERS: usize = 8;

/// What one kernel has on the disk.
#[derive(Default)]
pub struct Modules {
    pub directory: PathBuf,
    /// By their names, with their paths in the directory.
    files: BTreeMap<String, String>,
    built_in: BTreeSet<String>,
    /// The files that depmod has listed, by the names of their modules. `modprobe` knows no others.
    listed: BTreeMap<String, ListedModule>,
}

/// A line of `modules.dep`.
struct ListedModule {
    path: String,
    /// The paths of the modules that it needs, with spaces between them.
    needs: String,
}

/// Files have dashes where the kernel has underscores.
pub fn name_of(path: &str) -> Option<String> {
    Some(path.rsplit('/').next()?.split_once(".ko")?.0.replace('-', "_"))
}

pub fn directory_of(places: &Places, release: &str) -> PathBuf {
    let old = places.root.join("lib/modules").join(release);
    if old.exists() { old } else { places.root.join("usr/lib/modules").join(release) }
}

impl Modules {
    pub fn of(places: &Places, release: &str) -> Self {
        let mut modules = Self { directory: directory_of(places, release), ..Self::default() };
        let mut pending = vec![modules.directory.clone()];
        while let Some(path) = pending.pop() {
            let relative = path.strip_prefix(&modules.directory).unwrap_or(&path).to_string_lossy();
            match name_of(&relative) {
                Some(name) if path.metadata().is_ok_and(|file| file.len() > 0) => {
                    _ = modules.files.insert(name, relative.into())
                }
                // Links lead to the kernel's sources.
                None if !path.is_symlink() => pending.extend(children(&path)),
                Some(_) | None => {}
            }
        }
        modules.built_in = modules.text("modules.builtin").lines().filter_map(name_of).collect();
        for (path, needs) in modules.text("modules.dep").lines().filter_map(|line| line.split_once(':')) {
            modules
                .listed
                .extend(name_of(path).map(|name| (name, ListedModule { path: path.into(), needs: needs.into() })));
        }
        modules
    }

    fn text(&self, file: &str) -> String {
        files::read_text(&self.directory.join(file)).ok().flatten().unwrap_or_default()
    }

    /// `None` for one that is built in, or missing.
    pub fn path(&self, name: &str) -> Option<&str> {
        self.files.get(name).map(String::as_str)
    }

    pub fn is_built_in(&self, name: &str) -> bool {
        self.built_in.contains(name)
    }

    /// A module that the `old` kernel's list lacks too is loaded in some other way.
    fn can_load(&self, name: &str, old: &Self) -> bool {
        match self.listed.get(name) {
            Some(ListedModule { path, .. }) => self.directory.join(path).metadata().is_ok_and(|file| file.len() > 0),
            None => self.path(name).is_some() && (self.listed.is_empty() || !old.listed.contains_key(name)),
        }
    }

    /// Kernels rename and merge their modules, and then another one answers to an alias of the old.
    fn has_successor(&self, name: &str, old: &Self) -> bool {
        let before = old.text("modules.alias");
        let of_module = before.lines().filter_map(|line| line.strip_prefix("alias ")?.split_once(' '));
        let mut wanted: BTreeSet<_> = of_module.filter(|(_, module)| *module == name).map(|(alias, _)| alias).collect();
        wanted.insert(name);
        let (loadable, built_in) = (self.text("modules.alias"), self.text("modules.builtin.modinfo"));
        // The list still names a module whose file has gone since depmod ran.
        let loadable = loadable.lines().filter_map(|line| line.strip_prefix("alias ")?.split_once(' '));
        let loadable = loadable.filter(|(_, module)| self.can_load(module, old)).map(|(alias, _)| alias);
        let built_in = built_in.split('\0').filter_map(|entry| Some(entry.split_once(".alias=")?.1));
        loadable.chain(built_in).any(|alias| wanted.contains(alias))
    }

    /// Those that this boot has needed from the `running` kernel, and that this one lacks.
    pub fn lacking(&self, running: &Self, places: &Places) -> BTreeSet<String> {
        let is_lacking = |name: &String| {
            !self.can_load(name, running) && !self.is_built_in(name) && !self.has_successor(name, running)
        };
        let needed = running.needed(places);
        let listed = needed.iter().filter_map(|name| self.listed.get(name));
        let dependencies: Vec<_> = listed.flat_map(|module| module.needs.split(' ').filter_map(name_of)).collect();
        needed.into_iter().chain(dependencies).filter(is_lacking).collect()
    }

    /// A module that a pod has brought along is not on the disk, and is no concern of a kernel's.
    fn needed(&self, places: &Places) -> BTreeSet<String> {
        let is_foreign = |path: &str| !path.starts_with("kernel/");
        let Some(loaded) = places.read("proc/modules") else {
            return self.files.iter().filter(|(_, path)| is_foreign(path)).map(|(name, _)| name.clone()).collect();
        };
        let devices = ["sys/class/net", "sys/block"].into_iter().flat_map(|class| children(&places.root.join(class)));
        let is_used =
            |device: &PathBuf| fs::read_to_string(device.join("operstate")).map_or(true, |it| it.trim() != "down");
        let drivers: BTreeSet<_> = devices.filter(is_used).flat_map(|device| drivers_of(&device)).collect();
        // `zfs 5775360 6 - Live 0x0000000000000000 (POE)`
        let if_needed = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let (name, path) = (*words.first()?, self.path(words.first()?)?);
            let is_from_outside = is_foreign(path) || words.get(6).is_some_and(|flags| flags.contains('O'));
            let is_used_directly = words.get(2).is_some_and(|users| *users != "0") && words.get(3) == Some(&"-");
            let stores = is_used_directly && STORAGE.iter().any(|start| path.starts_with(start));
            (is_from_outside || stores || drivers.contains(name) || NETWORKING.contains(&name)).then(|| name.into())
        };
        loaded.lines().filter_map(if_needed).collect()
    }
}

/// The modules that drive a device of a class, and every bus on the way to it.
pub fn drivers_of(device: &Path) -> Vec<String> {
    let Ok(path) = device.canonicalize() else { return Vec::new() };
    let module =
        |step: &Path| Some(fs::read_link(step.join("driver/module")).ok()?.file_name()?.to_string_lossy().into());
    path.ancestors().filter_map(module).collect()
}

/// A block device, and all that it is made of.
pub fn layers_of(device: PathBuf) -> Vec<PathBuf> {
    let mut layers = vec![vec![device]];
    for depth in 0..MOST_LAYERS {
        layers.push(layers[depth].iter().flat_map(|device| children(&device.join("slaves"))).collect());
    }
    layers.concat()
}
