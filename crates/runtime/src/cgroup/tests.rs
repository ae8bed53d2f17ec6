//! The rules of cgroup v2. Folders stand in for it where a test needs its controllers, which a
//! machine with v1 cannot give.

use muster_model::{
    quantity::Bytes,
    spec::{DeviceIoLimits, Resources, Swap},
};
use tempfile::TempDir;

use super::*;

struct Tree(TempDir);

impl Tree {
    fn with(files: &[&str]) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        for path in files.iter().map(|file| tree.0.path().join(file)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "0").unwrap();
        }
        tree
    }

    fn create(&self, path: &str, change: impl FnOnce(&mut Resources)) -> Result<()> {
        let mut resources = Resources::default();
        change(&mut resources);
        let mount = self.0.path().to_owned();
        let own = vec![Place { dir: mount.join(path), mount, controllers: Vec::new() }];
        let depth = path.matches('/').count();
        let cgroup = TaskCgroup { version: Version::V2, own, shared: Vec::new(), depth };
        cgroup.create(&settings(Version::V2, &resources, &[]), None)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }
}

#[test]
fn the_cgroups_above_a_reservation_reserve_it_too() {
    let tree = Tree::with(&["memory.low", "a/memory.low", "pod/memory.low", "pod/b/memory.low"]);
    let reserve = |path, bytes| {
        tree.create(path, |resources| resources.reservations.memory = Bytes(bytes)).unwrap();
        ["memory.low", "pod/memory.low"].map(|file| tree.read(file))
    };
    assert_eq!(reserve("a", 900), ["900", "0"]);
    assert_eq!(reserve("pod/b", 200), ["1100", "200"]);
    assert_eq!(reserve("pod", 500), ["1400", "500"]);
    assert_eq!(reserve("pod/b", 200), ["1400", "500"]);
    let gone = tree.0.path().join("a");
    fs::remove_dir_all(&gone).unwrap();
    pass_reservations_up(&gone, 0);
    assert_eq!(tree.read("memory.low"), "500");
}

#[test]
fn a_weight_goes_to_whichever_of_its_two_files_the_kernel_has() {
    let tree = Tree::with(&["a/io.weight", "a/io.bfq.weight", "b/io.weight", "c/io.bfq.weight"]);
    let weigh = |path| tree.create(path, |resources| resources.limits.io.weight = Some(1000));
    ["a", "b", "c"].into_iter().try_for_each(weigh).unwrap();
    let files = ["a/io.weight", "a/io.bfq.weight", "b/io.weight", "c/io.bfq.weight"];
    assert_eq!(files.map(|file| tree.read(file)), ["10000", "1000", "10000", "1000"]);
    assert!(matches!(weigh("neither"), Err(RuntimeError::Lacks { .. })));
}

#[test]
fn a_rate_or_weight_of_zero_sets_nothing() {
    let disk = DeviceIoLimits { read_iops: Some(0), weight: Some(0), ..Default::default() };
    assert_eq!(settings(Version::V2, &Resources::default(), &[("8:0".into(), &disk)]), []);
}

#[test]
fn a_kernel_without_swap_runs_a_task_that_is_to_have_none() {
    let tree = Tree::with(&["a/memory.max"]);
    let limit = |swap| {
        tree.create("a", |Resources { limits, .. }| {
            (limits.memory, limits.swap) = (Some(Bytes(1000)), Some(Swap::UpTo(Bytes(swap))));
        })
    };
    limit(0).unwrap();
    assert!(matches!(limit(1), Err(RuntimeError::Lacks { .. })));
}

#[test]
fn the_main_process_is_found_below_its_tasks_cgroup() {
    let tree = Tree::with(&["cgroup.procs", "docker/inner/cgroup.procs", "init/cgroup.procs"]);
    let top = tree.0.path();
    fs::write(top.join("docker/inner/cgroup.procs"), "40\n").unwrap();
    fs::write(top.join("init/cgroup.procs"), "57\n1\n").unwrap();
    assert_eq!(first_member(top), Some((1, top.join("init"))));
}

mod as_root {
    use std::process::Command;

    use muster_lab::{Host, can_run};

    use super::*;

    #[test]
    fn the_top_of_a_containers_tree_is_emptied_into_a_leaf() {
        if !can_run(&["sleep"]) {
            return;
        }
        Host::run_this_test(|| {
            let read = |file| fs::read_to_string(file).unwrap();
            let (_, places) = places_of(&read("/proc/self/mountinfo"), &read("/proc/self/cgroup"));
            let unified = places.iter().find(|place| place.controllers.is_empty());
            let top = unified.expect("cgroup v2 should be mounted").dir.join("container");
            fs::create_dir(&top).unwrap();
            let mut child = Command::new("sleep").arg("600").spawn().unwrap();
            write(&top.join("cgroup.procs"), &child.id().to_string()).unwrap();
            vacate(&top).unwrap();
            assert_eq!(first_member(&top), Some((child.id().cast_signed(), top.join("init"))));
            remove(&top).unwrap();
            assert!(!child.wait().unwrap().success() && !top.exists());
        });
    }
}
