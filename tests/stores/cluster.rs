//! PostgreSQL for tests: a schema in the shared database, or a cluster of a test's own.

use std::{
    env, fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    sync::Once,
};

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::support::{left_out, run};

pub const PASSWORD: &str = "correct-horse";

/// A plain connection, for a test to look at a store or meddle with it.
pub async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// An empty schema in the database of `FOLDLOG_POSTGRES`, which is dropped with this.
pub struct Schema {
    pub url: String,
    pub name: String,
}

impl Schema {
    pub async fn new() -> Option<Self> {
        static SAID: Once = Once::new();
        let Ok(url) = env::var("FOLDLOG_POSTGRES") else {
            SAID.call_once(|| left_out("the tests on PostgreSQL, because FOLDLOG_POSTGRES is not set"));
            return None;
        };
        let name = format!("foldlog_test_{:x}", fastrand::u64(..));
        connect(&url).await.batch_execute(&format!("CREATE SCHEMA {name}")).await.unwrap();
        let joint = if url.contains('?') { '&' } else { '?' };
        Some(Self { url: format!("{url}{joint}options=-csearch_path%3D{name}"), name })
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        let sql = format!("SET lock_timeout = '1s'; DROP SCHEMA {} CASCADE", self.name);
        // On a thread and a runtime of its own, because the test's runtime is waiting for this.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                let _ = runtime.block_on(async { connect(&self.url).await.batch_execute(&sql).await });
            });
        });
    }
}

/// A server on loopback that a test may stop or configure, run from `FOLDLOG_POSTGRES_BIN`.
pub struct Cluster {
    programs: PathBuf,
    folder: TempDir,
    port: u16,
    /// Whom it runs as when the tests run as root, which it refuses to be.
    user: Option<u32>,
}

impl Cluster {
    /// One that has not been started.
    pub fn new() -> Option<Self> {
        static SAID: Once = Once::new();
        let Some(programs) = env::var_os("FOLDLOG_POSTGRES_BIN") else {
            SAID.call_once(|| left_out("restarts of PostgreSQL and TLS, because FOLDLOG_POSTGRES_BIN is not set"));
            return None;
        };
        let folder = tempfile::tempdir().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let user = is_root.then(|| run(Command::new("id").args(["-u", "postgres"])).trim().parse().unwrap());
        chown(folder.path(), user, None).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let cluster = Self { programs: programs.into(), folder, port, user };
        fs::write(cluster.file("password"), PASSWORD).unwrap();
        let initdb = "-D data -U foldlog -A password --pwfile password -E UTF8 --locale C --no-sync";
        run(cluster.command(cluster.programs.join("initdb")).args(initdb.split(' ')));
        Some(cluster)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command that runs in the cluster's folder, as its user.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.folder.path());
        if let Some(user) = self.user {
            command.uid(user);
        }
        command
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("postgres://foldlog:{PASSWORD}@{}/postgres", self.address())
    }

    pub fn start(&self, settings: &str) {
        let options = format!("-h 127.0.0.1 -p {} -k '' {settings}", self.port);
        run(self.pg_ctl().args(["start", "-l", "log", "-o", &options]));
    }

    /// Stops it with no checkpoint, so that it has to recover from its WAL.
    pub fn crash(&self) {
        run(self.pg_ctl().args(["stop", "-m", "immediate"]));
    }

    fn pg_ctl(&self) -> Command {
        let mut command = self.command(self.programs.join("pg_ctl"));
        command.args(["-D", "data"]);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.pg_ctl().args(["stop", "-m", "immediate"]).output();
    }
}
