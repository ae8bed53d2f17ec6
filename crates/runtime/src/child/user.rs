//! Finds a task's user and groups in the `/etc/passwd` and `/etc/group` that it sees.
//!
//! The C library is not asked, since it would load the image's own code to answer.

use std::{fs::File, io::Read, os::unix::fs::OpenOptionsExt};

use crate::{
    blueprint::Process,
    error::{Result, RuntimeError},
};

/// Room for some hundred thousand users.
const DATABASE_BYTES_MAX: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// With `gid` among them, so that a set-group-id program cannot shed it.
    pub groups: Vec<u32>,
    pub home: String,
}

/// The user and group ids that a plain process gets for `user`, if that has an account. Blocks.
pub fn look_up_user(user: &str) -> Option<(u32, u32)> {
    find(&read_database("/etc/passwd"), user)?;
    Identity::look_up(user, &[], true).ok().map(|identity| (identity.uid, identity.gid))
}

impl Identity {
    pub fn of(process: &Process) -> Result<Self> {
        Self::look_up(process.user.as_deref().unwrap_or("0"), &process.groups, process.is_on_host)
    }

    fn look_up(user: &str, groups: &[String], is_on_host: bool) -> Result<Self> {
        Self::resolve(
            user,
            groups,
            is_on_host,
            &read_database("/etc/passwd"),
            &read_database("/etc/group"),
        )
    }

    fn resolve(
        user: &str,
        further_groups: &[String],
        is_on_host: bool,
        passwd: &str,
        group_file: &str,
    ) -> Result<Self> {
        let (user, group) =
            user.split_once(':').map_or((user, None), |(user, group)| (user, Some(group)));
        let (user, group) =
            (if user.is_empty() { "0" } else { user }, group.filter(|group| !group.is_empty()));
        let account = find(passwd, user);
        let field = |index: usize| account.as_ref().and_then(|fields| fields.get(index).copied());
        let unknown = |kind: &str, name: &str, file: &str| {
            RuntimeError::Invalid(format!("there is no {kind} {name:?} in the task's {file}"))
        };
        let group_id = |name: &str| {
            let id = number(name).or_else(|| number(find(group_file, name)?.get(2)?));
            id.ok_or_else(|| unknown("group", name, "/etc/group"))
        };

        let uid =
            number(field(2).unwrap_or(user)).ok_or_else(|| unknown("user", user, "/etc/passwd"))?;
        // Docker gives a number with no account root's group, which on the host opens root's files.
        let stray_gid = if is_on_host { uid } else { 0 };
        let gid = group.map_or(Ok(field(3).and_then(number).unwrap_or(stray_gid)), group_id)?;
        let mut groups = further_groups
            .iter()
            .map(|name| group_id(name))
            .chain([Ok(gid)])
            .collect::<Result<Vec<_>>>()?;
        // Naming a group sets the user's own memberships aside.
        if let (Some(name), None) = (field(0), group) {
            let is_member = |fields: &Vec<&str>| {
                fields.get(3).is_some_and(|members| members.split(',').any(|member| member == name))
            };
            groups.extend(
                entries(group_file).filter(is_member).filter_map(|fields| number(fields.get(2)?)),
            );
        }
        groups.sort_unstable();
        groups.dedup();
        Ok(Self {
            uid,
            gid,
            groups,
            home: field(5).filter(|home| !home.is_empty()).unwrap_or("/").to_owned(),
        })
    }
}

/// The kernel takes the highest value as "leave the id as it is", which would be root.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

fn entries(database: &str) -> impl Iterator<Item = Vec<&str>> {
    database.lines().map(|line| line.trim().split(':').collect())
}

/// A number is always an id, so that an image cannot turn `1000` into root by naming a user so.
fn find<'a>(database: &'a str, key: &str) -> Option<Vec<&'a str>> {
    let id = key.parse::<u64>().ok();
    entries(database).find(|fields| match id {
        Some(id) => fields.get(2).and_then(|own| own.parse().ok()) == Some(id),
        None => fields.first() == Some(&key),
    })
}

/// Empty unless it is an ordinary file: an image may have none, or a pipe in its place.
fn read_database(path: &str) -> String {
    let mut bytes = Vec::new();
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok();
    if let Some(file) = file.filter(|file| file.metadata().is_ok_and(|status| status.is_file())) {
        let _ = file.take(DATABASE_BYTES_MAX).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "root:x:0:0::/root:/bin/sh\n77:x:0:0::/root:/bin/sh\napp:x:1000:100::/home/app:/bin/sh\nbroken\n";
    const GROUP: &str = "root:x:0:\nusers:x:100:\naudio:x:29:other,app\nvideo:x:44:\n";

    fn resolve(user: &str, groups: &[&str]) -> Result<Identity> {
        Identity::resolve(
            user,
            &groups.iter().map(|name| name.to_string()).collect::<Vec<_>>(),
            false,
            PASSWD,
            GROUP,
        )
    }

    #[test]
    fn users_and_groups_resolve_as_in_docker() {
        for (user, further, uid, gid, groups, home) in [
            ("0", &[][..], 0, 0, &[0][..], "/root"),
            ("app", &[], 1000, 100, &[29, 100], "/home/app"),
            ("1000", &["video", "7"], 1000, 100, &[7, 29, 44, 100], "/home/app"),
            ("app:video", &[], 1000, 44, &[44], "/home/app"),
            ("5:6", &[], 5, 6, &[6], "/"),
            (":6", &[], 0, 6, &[6], "/root"),
            ("77", &[], 77, 0, &[0], "/"),
        ] {
            assert_eq!(
                resolve(user, further).unwrap(),
                Identity { uid, gid, groups: groups.to_vec(), home: home.into() },
                "{user}"
            );
        }
    }

    #[test]
    fn on_the_host_a_number_with_no_account_is_not_in_roots_group() {
        let groups = |user| Identity::resolve(user, &[], true, PASSWD, GROUP).unwrap().groups;
        assert_eq!(["77", "77:0", "1000"].map(groups), [vec![77], vec![0], vec![29, 100]]);
    }

    #[test]
    fn an_unknown_name_is_never_taken_for_root() {
        for user in
            ["nobody", "broken", "app:nogroup", "4294967295", "4294967296", "-1", "0:4294967295"]
        {
            assert!(resolve(user, &[]).is_err(), "{user}");
        }
        assert_eq!(
            resolve("nobody", &[]).unwrap_err().to_string(),
            "there is no user \"nobody\" in the task's /etc/passwd"
        );
    }
}
