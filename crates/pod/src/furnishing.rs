//! A pod's config files and folders of variables, which all its versions share.
//!
//! Invariant: a version gets its own variables, with what hooks and scripts have added for it,
//! even if another version has been installed since.

use std::{collections::BTreeMap, path::Path};

use muster_model::{
    name::LaunchableId,
    pod::{Launchable, PodHash},
};

use crate::{
    Pods, blocking,
    error::Result,
    folder::Folder,
    home::Home,
    layout::{self, POD_VARIABLES, Variables},
    ledger::{Stage, Task},
};

/// The file in `env/` with the hash of the version whose variables are there. As runit skips
/// names with a dot, it is no variable.
const TENANT: &str = ".manifest";

/// The kernel's limit on one variable.
const VARIABLE_BYTES_MAX: u64 = 128 * 1024;

/// In one folder of variables: far above real use, and all of them are kept in memory.
const VARIABLES_MAX: usize = 512;

/// In `config`, at one launch. Any more wait for the next.
const CONFIGS_PRUNED_MAX: usize = 4096;

impl Pods {
    /// Writes the files of the version that the task installs.
    pub(crate) async fn furnish(&self, task: &Task) -> Result {
        let (home, turn) = (task.home()?, self.furnishing.clone().lock_owned().await);
        blocking(move || {
            let _turn = turn;
            home.furnish()
        })
        .await
    }

    /// Puts the task's variables on record as they are now. Its files are written again if another
    /// version's have taken their place, unless that one's hooks are still at work on them.
    pub(crate) async fn read_variables(&self, task: &Task) -> Result {
        let (mut home, turn) = (task.home()?, self.furnishing.clone().lock_owned().await);
        let is_free = self.ledger.kin(task).iter().all(|it| it.stage() > Stage::Furnished);
        let read = blocking(move || {
            let _turn = turn;
            if is_free && !home.is_furnished() {
                home.furnish()?;
            }
            Ok((home.take_stock()?, home))
        });
        let (variables, home) = read.await?;
        task.update(|record| (record.variables, record.home) = (variables, Some(home))).await
    }

    /// Removes the config files of the versions that no task is installing or running.
    pub(crate) async fn prune_configs(&self, task: &Task) -> Result {
        // With the turn, no version's files are written that is not among these.
        let (home, turn) = (task.home()?, self.furnishing.clone().lock_owned().await);
        let kin = self.ledger.kin(task).into_iter().filter(|it| it.stage() < Stage::Ended);
        let in_use: Vec<_> = kin.map(|it| it.read(|record| record.pod.hash)).collect();
        blocking(move || {
            let _turn = turn;
            home.prune_configs(&in_use)
        })
        .await
    }
}

/// These block.
impl Home {
    pub(crate) fn furnish(&self) -> Result {
        let (folder, owner) = (Folder::open(&self.path())?, self.owner());
        let (config, env) = (self.share(&folder, "config")?, self.share(&folder, "env")?);
        [TENANT].iter().chain(&POD_VARIABLES).try_for_each(|name| env.remove(name))?;
        for file in layout::config_files(&self.pod) {
            config.write(&file.name, &file.text, owner)?;
        }
        for (id, launchable) in &self.pod.manifest.launchables {
            let own = self.share(&folder, id.as_str())?;
            own.remove("env")?;
            let env = own.ensure("env", owner)?;
            for (name, value) in self.own_variables(id, launchable) {
                env.write(&name, &value, owner)?;
            }
            for (name, value) in self.added.get(id).into_iter().flatten() {
                env.write_private(name, value, owner)?;
            }
        }
        for (name, value) in layout::pod_variables(&folder.path, &self.pod) {
            env.write(&name, &value, owner)?;
        }
        config.sync()?;
        env.write(TENANT, &self.pod.hash.to_string(), owner)
    }

    fn prune_configs(&self, others: &[PodHash]) -> Result {
        let config = Folder::open(&self.path())?.child("config")?;
        let is_unused = |name: &&String| {
            let version = layout::version_of_config(&self.pod, name);
            version.is_some_and(|it| it != self.pod.hash && !others.contains(&it))
        };
        let names = config.names(CONFIGS_PRUNED_MAX)?;
        names.iter().filter(is_unused).try_for_each(|name| config.remove(name))
    }

    fn is_furnished(&self) -> bool {
        let env = Folder::open(&self.path()).and_then(|folder| folder.child("env"));
        let tenant = env.ok().and_then(|env| env.read(TENANT, self.user(), VARIABLE_BYTES_MAX));
        tenant == Some(self.pod.hash.to_string())
            && Path::new(&layout::config_path(&self.path(), &self.pod)).exists()
    }

    /// What each launchable's programs get. Notes what has been added to the launchables' folders.
    fn take_stock(&mut self) -> Result<BTreeMap<LaunchableId, Variables>> {
        let (folder, is_furnished) = (Folder::open(&self.path())?, self.is_furnished());
        let mut files = self.files_in(&folder)?;
        files.retain(|name, _| is_furnished || !POD_VARIABLES.contains(&name.as_str()));
        let mut common = Variables::new();
        layout::lay_over(&mut common, layout::pod_variables(&folder.path, &self.pod), files);

        let mut each = BTreeMap::new();
        for (id, launchable) in &self.pod.clone().manifest.launchables {
            let (written, mut all) = (self.own_variables(id, launchable), common.clone());
            if is_furnished && let Ok(own) = folder.child(id.as_str()) {
                let mut files = self.files_in(&own)?;
                files.retain(|name, text| written.get(name) != Some(text));
                self.added.insert(id.clone(), files);
            }
            layout::lay_over(&mut all, written, self.added.get(id).cloned().unwrap_or_default());
            each.insert(id.clone(), all);
        }
        Ok(each)
    }

    /// Those of the `env` in `parent`.
    fn files_in(&self, parent: &Folder) -> Result<Variables> {
        let Ok(env) = parent.child("env") else { return Ok(Variables::new()) };
        let read = |name: String| {
            env.read(&name, self.user(), VARIABLE_BYTES_MAX).map(|text| (name, text))
        };
        Ok(env.names(VARIABLES_MAX)?.into_iter().filter_map(read).collect())
    }

    fn own_variables(&self, id: &LaunchableId, launchable: &Launchable) -> Variables {
        layout::launchable_variables(id, launchable, self.install_dir(id).as_deref())
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::MetadataExt, sync::Arc};

    use super::*;

    #[test]
    fn a_version_keeps_its_variables_and_a_hooks_additions_through_anothers_install() {
        let root = tempfile::tempdir().unwrap();
        let me = root.path().metadata().unwrap();
        let install = |version: &str| {
            let source = format!(
                "id: web\nrun_as: '{}'\nlaunchables:\n  app: {{launchable_type: hoist, \
                 location: /{version}, env: {{VERSION: {version}}}}}\n",
                me.uid()
            );
            let pod = Arc::new(muster_formats::pod::read(&source).unwrap());
            let mut home = Home::create(root.path().to_owned(), pod, false, None).unwrap();
            home.furnish().unwrap();
            fs::write(home.path().join("app/env").join(version), "added").unwrap();
            (home.take_stock().unwrap(), home)
        };
        let ((of_old, mut old), (of_new, mut new)) = (install("old"), install("new"));
        assert_eq!((&*of_old["app"]["VERSION"], &*of_old["app"]["old"]), ("old", "added"));
        assert!(!of_new["app"].contains_key("old"));
        assert_eq!((old.is_furnished(), old.take_stock().unwrap()), (false, of_old.clone()));

        old.furnish().unwrap();
        assert_eq!((old.is_furnished(), old.take_stock().unwrap()), (true, of_old));
        assert_eq!(new.take_stock().unwrap(), of_new);
        assert_eq!(old.path().join("app/env/old").metadata().unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn only_the_config_files_of_unused_versions_are_pruned() {
        let root = tempfile::tempdir().unwrap();
        let me = root.path().metadata().unwrap().uid();
        let [old, current, next] = [1, 2, 3].map(|n| {
            let source = format!("id: web\nrun_as: '{me}'\nconfig: {{n: {n}}}\n");
            let pod = Arc::new(muster_formats::pod::read(&source).unwrap());
            let home = Home::create(root.path().to_owned(), pod, false, None).unwrap();
            home.furnish().unwrap();
            home
        });
        let (config, of_a_hook) =
            (old.path().join("config"), format!("web_{}.keys.yaml", old.pod.hash));
        fs::write(config.join(&of_a_hook), "").unwrap();
        current.prune_configs(&[next.pod.hash]).unwrap();

        let files = [current, next].into_iter().flat_map(|it| layout::config_files(&it.pod));
        let mut kept: Vec<_> = files.map(|it| it.name).chain([of_a_hook]).collect();
        kept.sort();
        assert_eq!(Folder::open(&config).unwrap().names(9).unwrap(), kept);
    }
}
