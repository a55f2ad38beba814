//! Where the database is, and how this process uses it.

use std::{fmt, str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{Config, config::Host};

use super::tls::Tls;
use crate::{model::StoreError, net::causes};

/// How to open a [`PostgresStore`](super::PostgresStore). It is parsed from a URL.
///
/// The URL is libpq's, with `sslmode`, `sslrootcert`, `sslcert` and `sslkey` among its parameters. It may
/// also set the [`lease`](Self::lease) in seconds, as `foldlog_lease`. It must name a host. Where it has
/// no password or TLS parameter, `PGPASSWORD`, `PGSSLMODE`, `PGSSLROOTCERT`, `PGSSLCERT` and `PGSSLKEY` are read.
/// Unlike libpq's, `sslmode=prefer` does not go on without TLS after a failed handshake.
///
/// ```
/// # use {foldlog::store::PostgresOptions, std::time::Duration};
/// let options: PostgresOptions = "postgres://app@localhost/chats?sslmode=verify-full".parse()?;
/// let options = options.owner("web-1").lease(Duration::from_secs(30));
/// # Ok::<_, foldlog::store::StoreError>(())
/// ```
#[derive(Clone)]
pub struct PostgresOptions {
    pub(super) config: Config,
    pub(super) tls: Tls,
    pub(super) owner: String,
    pub(super) lease: Duration,
    pub(super) timeout: Duration,
    pub(super) connections: usize,
    pub(super) read_only: bool,
}

const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

impl PostgresOptions {
    /// The name that others are given in [`StoreError::Owned`]. By default it has the process id and the
    /// host's name. It need not be unique.
    pub fn owner(self, name: impl Into<String>) -> Self {
        Self { owner: name.into(), ..self }
    }

    /// How long this process keeps its sessions after it was last heard from: 10 seconds by default, and
    /// kept between 100 ms and a day. Leases are renewed three times in that span.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.clamp(SHORTEST, LONGEST), ..self }
    }

    /// Lets another process take any of this one's sessions at once, as behind a balancer with no affinity.
    /// The earlier writer is fenced, so a log still never forks.
    pub fn without_leases(self) -> Self {
        Self { lease: Duration::ZERO, ..self }
    }

    /// How long a call waits for the database: 20 seconds by default, and kept between 100 ms and a day.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.clamp(SHORTEST, LONGEST), ..self }
    }

    /// The most connections for calls, 8 by default. Appends and renewals have one more each.
    pub fn connections(self, most: usize) -> Self {
        Self { connections: most.max(1), ..self }
    }

    /// Opens the store only to read it, which needs no privilege but `SELECT` and works on a standby.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// The hosts and the database, and nothing secret.
    pub(super) fn place(&self) -> String {
        let host = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        };
        let hosts: Vec<_> = self.config.get_hosts().iter().map(host).collect();
        format!("postgres://{}/{}", hosts.join(","), self.config.get_dbname().unwrap_or_default())
    }
}

impl FromStr for PostgresOptions {
    type Err = StoreError;

    fn from_str(url: &str) -> Result<Self, StoreError> {
        let invalid = |why: &str| StoreError::Location(why.into());
        let (_, rest) = url
            .split_once("://")
            .filter(|(scheme, _)| ["postgres", "postgresql"].iter().any(|known| known.eq_ignore_ascii_case(scheme)))
            .ok_or_else(|| invalid("it does not begin with postgres://"))?;
        let (base, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Otherwise a part of the password could be taken for a host or a parameter, and shown in an error.
        if base.matches('@').count() > 1 || query.contains('@') {
            return Err(invalid("in a name, a password or a parameter, write @ as %40 and ? as %3F"));
        }

        let (mut tls, mut lease, mut others) = (Tls::default(), Duration::from_secs(10), Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match key {
                "sslmode" => tls.mode = Some(value.parse()?),
                "sslrootcert" => tls.roots = Some(value),
                "sslcert" => tls.certificate = Some(value),
                "sslkey" => tls.key = Some(value),
                "foldlog_lease" => {
                    let seconds = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                    lease = seconds.ok_or_else(|| invalid("foldlog_lease is not a number of seconds"))?;
                }
                _ => others.push(parameter),
            }
        }

        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if tls.mode.is_none() {
            tls.mode = variable("PGSSLMODE").map(|mode| mode.parse()).transpose()?;
        }
        tls.roots = tls.roots.or_else(|| variable("PGSSLROOTCERT"));
        tls.certificate = tls.certificate.or_else(|| variable("PGSSLCERT"));
        tls.key = tls.key.or_else(|| variable("PGSSLKEY"));

        let mut config: Config =
            format!("postgres://{base}?{}", others.join("&")).parse().map_err(|error| invalid(&causes(&error)))?;
        config.ssl_mode(tls.ssl_mode());
        if config.get_application_name().is_none() {
            config.application_name("foldlog");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let host = whoami::hostname().unwrap_or_else(|_| "an unnamed host".into());
        let owner = format!("process {} on {host}", std::process::id());
        let timeout = Duration::from_secs(20);
        Ok(Self { config, tls, owner, lease, timeout, connections: 8, read_only: false }.lease(lease))
    }
}

impl fmt::Debug for PostgresOptions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("PostgresOptions")
            .field("place", &self.place())
            .field("owner", &self.owner)
            .field("lease", &self.lease)
            .field("timeout", &self.timeout)
            .field("connections", &self.connections)
            .field("read_only", &self.read_only)
            .finish_non_exhaustive()
    }
}
