//! A Redis's addresses and credentials.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{
    ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo,
    TlsCertificates,
};

/// Changes with the layout of anything that is kept in Redis.
const FORMAT: u32 = 1;

#[derive(Hash)]
pub enum Topology {
    Single,
    /// The name of the primary, and the Sentinels' own password.
    Sentinel(String, Option<String>),
    Cluster,
}

/// The contents of the files that the URLs need.
#[derive(Default, Hash)]
pub struct Trust {
    pub password: Option<String>,
    pub authority: Option<Vec<u8>>,
    /// A certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Why a Redis cannot be configured. No message quotes a URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(
        "expected URL {0} to be redis://[USER[:PASSWORD]@]HOST[:PORT][/DB], rediss://... or unix:///PATH, with any @ : / ? # % in the password percent-encoded"
    )]
    Url(usize),
    #[error("expected one URL, or several with \"cluster\" or \"sentinel=\"")]
    Count,
    #[error("expected every URL to have the same scheme, user, password and database")]
    Mixed,
    #[error("expected the password in the URL or in password_file=, not in both")]
    TwoPasswords,
    #[error("expected a password for the URL's user, in the URL or in password_file=")]
    NoPassword,
    #[error("expected rediss:// with ca_file= or cert_file=")]
    Plain,
    #[error("expected certificates and a key in PEM: {0}")]
    Certificate(String),
    #[error("expected ca_file=, since the system has no trusted certificates")]
    NoRoots,
    #[error("expected no database number with \"cluster\"")]
    Database,
}

pub struct Server {
    pub name: String,
    /// Its place among the configuration's.
    pub index: u8,
    pub prefix: String,
    pub timeout: Duration,
    /// The least number of nodes to reckon with.
    pub nodes: u32,
    pub topology: Topology,
    pub(crate) seeds: Vec<ConnectionInfo>,
    /// A hash of the URLs, the topology and the credentials.
    access_hash: u64,
}

impl Server {
    pub fn new(
        name: String,
        urls: &[&str],
        topology: Topology,
        trust: &Trust,
    ) -> Result<Self, ServerError> {
        let read = |(url, number): (&&str, usize)| {
            trust.apply(url.into_connection_info().map_err(|_| ServerError::Url(number))?, number)
        };
        let seeds: Vec<_> = urls.iter().zip(1..).map(read).collect::<Result<_, _>>()?;
        let settings = |info: &ConnectionInfo| {
            let redis = info.redis_settings();
            let [user, password] =
                [redis.username(), redis.password()].map(|it| it.map(String::from));
            (std::mem::discriminant(info.addr()), user, password, redis.db())
        };
        match (seeds.as_slice(), &topology) {
            ([], _) | ([_, _, ..], Topology::Single) => Err(ServerError::Count),
            ([first, rest @ ..], _) if rest.iter().any(|it| settings(it) != settings(first)) => {
                Err(ServerError::Mixed)
            }
            ([first, ..], Topology::Cluster) if first.redis_settings().db() != 0 => {
                Err(ServerError::Database)
            }
            _ => {
                let access_hash =
                    BuildHasherDefault::<DefaultHasher>::new().hash_one((urls, &topology, trust));
                let (prefix, timeout) = ("throttle".into(), Duration::from_millis(100));
                Ok(Self { name, index: 0, prefix, timeout, nodes: 1, topology, seeds, access_hash })
            }
        }
    }

    /// A text that differs between two configurations if one may reach the data and the other not.
    pub fn identity(&self) -> String {
        format!("{} {} {:?} {:x}", self.name, self.prefix, self.timeout, self.access_hash)
    }

    /// A digest of its name, by which a zone knows it.
    pub fn mark(&self) -> u16 {
        crc16::State::<crc16::XMODEM>::calculate(self.name.as_bytes())
    }

    pub(crate) fn key(&self, rest: impl std::fmt::Display) -> String {
        format!("{}:{FORMAT}:{rest}", self.prefix)
    }

    pub(crate) fn counter(&self, name: u64) -> String {
        self.key(format_args!("c:{name:016x}"))
    }

    /// A server that one of the seeds has named, reached in the same way.
    pub(crate) fn beside(seed: &ConnectionInfo, name: &str, number: u16) -> ConnectionInfo {
        let mut address = seed.addr().clone();
        match &mut address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                // A Cluster node that does not know its own address leaves it out.
                *host = if matches!(name, "" | "?") { host.clone() } else { name.into() };
                *port = number;
            }
            _ => address = ConnectionAddr::Tcp(name.into(), number),
        }
        seed.clone().set_addr(address)
    }

    pub(crate) fn as_sentinel(seed: &ConnectionInfo, password: Option<&str>) -> ConnectionInfo {
        let plain = RedisConnectionInfo::default().set_skip_set_lib_name();
        seed.clone()
            .set_redis_settings(password.into_iter().fold(plain, |it, word| it.set_password(word)))
    }

    /// Masks the passwords in an error. A server that does not know a command quotes its arguments.
    pub(crate) fn without_passwords(&self, text: &str) -> String {
        let own = self.seeds.first().and_then(|seed| seed.redis_settings().password());
        let sentinel =
            if let Topology::Sentinel(_, word) = &self.topology { word.as_deref() } else { None };
        own.into_iter()
            .chain(sentinel)
            .fold(text.into(), |text: String, word| text.replace(word, "***"))
    }
}

impl Trust {
    fn apply(&self, info: ConnectionInfo, number: usize) -> Result<ConnectionInfo, ServerError> {
        let mut redis = info.redis_settings().clone().set_skip_set_lib_name();
        match (&self.password, redis.password()) {
            (Some(_), Some(_)) => return Err(ServerError::TwoPasswords),
            (Some(password), None) => redis = redis.set_password(password),
            (None, None) if redis.username().is_some() => return Err(ServerError::NoPassword),
            (None, _) => {}
        }
        let info = info
            .set_redis_settings(redis)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        match info.addr() {
            ConnectionAddr::TcpTls { insecure: true, .. } => Err(ServerError::Url(number)),
            ConnectionAddr::TcpTls { .. } => self.secure(info),
            _ if self.authority.is_some() || self.identity.is_some() => Err(ServerError::Plain),
            _ => Ok(info),
        }
    }

    fn secure(&self, info: ConnectionInfo) -> Result<ConnectionInfo, ServerError> {
        let certificates = [self.authority.as_ref(), self.identity.as_ref().map(|it| &it.0)];
        let is_pem =
            |bytes: &&Vec<u8>| String::from_utf8_lossy(bytes).contains("BEGIN CERTIFICATE");
        if !certificates.iter().flatten().all(is_pem) {
            return Err(ServerError::Certificate("a file holds no certificate".into()));
        }
        let identity = self.identity.clone();
        let client_tls =
            identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let root_cert = Some(self.authority.clone().map_or_else(system_roots, Ok)?);
        let files = TlsCertificates { client_tls, root_cert };
        let client = redis::Client::build_with_tls(info, files);
        Ok(client
            .map_err(|error| ServerError::Certificate(error.to_string()))?
            .get_connection_info()
            .clone())
    }
}

/// The system's trusted certificates, in PEM. A file that cannot be read is left out.
fn system_roots() -> Result<Vec<u8>, ServerError> {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = roots.iter().map(|it| pem::Pem::new("CERTIFICATE", it.to_vec())).collect();
    if roots.is_empty() {
        return Err(ServerError::NoRoots);
    }
    Ok(pem::encode_many(&roots).into())
}
