//! Images of real servers, assembled from Debian's packages on top of busybox.

use std::path::PathBuf;

use serde_json::json;

use crate::Image;

impl Image {
    /// The programs that [`Image::redis`] copies.
    pub const REDIS_PROGRAMS: [&str; 2] = ["redis-check-rdb", "redis-cli"];

    /// `redis-server` and `redis-cli`, as the user `app`, with data in `/data`.
    pub fn redis(tag: &str) -> Self {
        // The server is `redis-check-rdb` under another name, and that one's package has no daemon.
        Self::REDIS_PROGRAMS
            .into_iter()
            .fold(Self::busybox(tag).layer(), Self::program)
            .link("/usr/local/bin/redis-server", "redis-check-rdb")
            .folder("/data", 0o755)
            .owner("/data", 1000, 1000)
            .config("User", json!("app"))
            .config("WorkingDir", json!("/data"))
            .config("Cmd", json!(["redis-server"]))
    }

    /// nginx, which reads `/etc/nginx/nginx.conf`. That file is for the caller to supply.
    pub fn nginx(tag: &str) -> Self {
        Self::busybox(tag)
            .layer()
            .program("nginx")
            .folder("/var/lib/nginx", 0o755)
            .folder("/run", 0o755)
            .link("/var/log/nginx/access.log", "/dev/stdout")
            .link("/var/log/nginx/error.log", "/dev/stderr")
            .config("StopSignal", json!("SIGQUIT"))
            .config("Cmd", json!(["nginx", "-g", "daemon off;"]))
    }

    /// PostgreSQL as the user `app`, with data in `/data`. On its first start it gives the role
    /// `app` the password in the file that `PASSWORD_FILE` names.
    pub fn postgres(tag: &str) -> Self {
        const START: &str = r#"#!/bin/sh -e
if [ ! -e /data/PG_VERSION ]; then
    initdb --no-sync --auth=scram-sha-256 --pwfile="$PASSWORD_FILE"
    echo 'host all all all scram-sha-256' >>/data/pg_hba.conf
fi
exec postgres -h '*' -k /tmp
"#;
        let bin = postgres_program("");
        let home = bin.parent().unwrap();
        let share = PathBuf::from("/usr/share/postgresql").join(home.file_name().unwrap());
        let programs = ["bin/postgres", "bin/initdb", "bin/pg_isready"];
        let modules = ["lib/plpgsql.so", "lib/dict_snowball.so"];
        let files = programs.iter().chain(&modules).map(|name| home.join(name));
        let path = format!("PATH={}:/bin", bin.display());
        files
            .fold(Self::busybox(tag).layer(), |image, file| image.program(file.to_str().unwrap()))
            .copy(&share, &share)
            .folder("/usr/share/zoneinfo", 0o755)
            .file("/bin/locale", 0o755, "#!/bin/sh\necho C\n")
            .file("/bin/start", 0o755, START)
            .folder("/data", 0o700)
            .owner("/data", 1000, 1000)
            .config("User", json!("app"))
            .config("Env", json!([path, "PGDATA=/data"]))
            .config("StopSignal", json!("SIGINT"))
            .config("Entrypoint", json!(["/bin/start"]))
            .config("Cmd", json!([]))
    }
}

/// Where Debian keeps a program of the newest PostgreSQL installed. The path may not exist.
pub fn postgres_program(name: &str) -> PathBuf {
    let root = PathBuf::from("/usr/lib/postgresql");
    let versions = std::fs::read_dir(&root).into_iter().flatten().flatten();
    let servers = versions.filter(|version| version.path().join("bin/postgres").is_file());
    let newest = servers.filter_map(|version| version.file_name().to_str()?.parse::<u32>().ok());
    root.join(newest.max().map_or("*".to_owned(), |number| number.to_string()))
        .join("bin")
        .join(name)
}
