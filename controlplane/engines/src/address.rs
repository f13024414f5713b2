//! The URL that turns an engine on. Unlike a web address, it may list several hosts.

use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::{EngineError, Result, http};

/// Where an engine is. Its `Display` leaves out the credentials.
#[derive(Clone)]
pub struct Address {
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// Each with its port, if the engine has ports.
    pub hosts: Vec<String>,
    /// Without the slashes at its ends.
    pub path: String,
    options: Vec<(String, String)>,
}

/// What the addresses of one engine look like.
pub struct Form {
    example: &'static str,
    /// Each with its usual port.
    schemes: &'static [(&'static str, Option<u16>)],
    options: &'static [&'static str],
    /// Options that are accepted, and change nothing.
    ignored: &'static [&'static str],
}

impl Form {
    pub const STORE: Self = Self {
        example: "postgres://user:password@host:5432/carom",
        schemes: &[("postgres", Some(5432)), ("postgresql", Some(5432))],
        options: &[
            "sslmode",
            "sslrootcert",
            "sslcert",
            "sslkey",
            "ssl",
            "channel_binding",
            "options",
            "application_name",
            "connect_timeout",
            "target_session_attrs",
            "user",
            "password",
            "dbname",
            "schema",
        ],
        // Hosted providers hand out addresses with these. They tune other drivers, or what Carom settles by itself.
        ignored: &[
            "sslnegotiation",
            "sslsni",
            "sslaccept",
            "gssencmode",
            "client_encoding",
            "fallback_application_name",
            "load_balance_hosts",
            "keepalives",
            "keepalives_idle",
            "keepalives_interval",
            "keepalives_count",
            "tcp_user_timeout",
            "pgbouncer",
            "connection_limit",
            "pool_timeout",
            "uselibpqcompat",
            "supa",
            "workaround",
        ],
    };
    pub const ETCD: Self = Self {
        example: "etcd://host:2379,other:2379",
        schemes: &[("etcd", Some(2379)), ("etcds", Some(2379))],
        options: &["sslrootcert", "sslcert", "sslkey"],
        ignored: &[],
    };
    pub const KAFKA: Self = Self {
        example: "kafka://host:9092,other:9092/carom-clicks",
        schemes: &[("kafka", Some(9092)), ("kafkas", Some(9093))],
        options: &["sasl", "sslrootcert", "sslcert", "sslkey"],
        ignored: &[],
    };
    pub const CLICKHOUSE: Self = Self {
        example: "http://user:password@host:8123/carom",
        schemes: &[("http", Some(8123)), ("https", Some(8443))],
        options: &["cluster", "sslrootcert", "sslcert", "sslkey"],
        ignored: &[],
    };
    pub const OBJECTS: Self = Self {
        example: "s3://bucket/folder?endpoint=https://host&region=eu-west-1",
        schemes: &[("s3", None)],
        options: &["endpoint", "region", "sslrootcert"],
        ignored: &[],
    };
    pub const LINKS: Self = Self {
        example: "dynamodb://table?region=eu-west-1",
        schemes: &[("dynamodb", None)],
        options: &["endpoint", "region"],
        ignored: &[],
    };
    pub const CACHE: Self = Self {
        example: "redis://user:password@host:6379/0",
        schemes: &[("redis", Some(6379)), ("rediss", Some(6379)), ("valkey", Some(6379)), ("valkeys", Some(6379))],
        options: &["sslrootcert", "sslcert", "sslkey"],
        ignored: &[],
    };

    /// The error never repeats `text`, which may hold a password.
    pub fn parse(&self, text: &str) -> Result<Address, String> {
        let malformed = || format!("write an address like {}", self.example);
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(malformed)?;
        let &(_, port) = self.schemes.iter().find(|known| known.0 == scheme).ok_or_else(malformed)?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let host = |text: &str| {
            let url = url::Url::parse(&format!("engine://{text}")).ok()?;
            let host = url.host_str().filter(|host| !host.is_empty() && url.fragment().is_none())?;
            Some(url.port().or(port).map_or_else(|| host.to_owned(), |port| format!("{host}:{port}")))
        };
        // A `+` stands for a space, as in a form, except in a password.
        let pairs = query.split('&').map(|pair| match pair.starts_with("password=") {
            true => pair.replace('+', "%2B"),
            false => pair.to_owned(),
        });
        let query = pairs.collect::<Vec<_>>().join("&");
        let mut options: Vec<(String, String)> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        options.retain(|option| !self.ignored.contains(&option.0.as_str()));
        if options.iter().any(|option| !self.options.contains(&option.0.as_str())) {
            return Err(format!("only {} may follow its `?`", self.options.join(", ")));
        }
        Ok(Address {
            scheme: scheme.into(),
            user: (!user.is_empty()).then(|| decoded(user)),
            password: (!password.is_empty()).then(|| decoded(password)),
            hosts: hosts.split(',').map(host).collect::<Option<_>>().ok_or_else(malformed)?,
            path: decoded(path.trim_matches('/')),
            options,
        })
    }
}

impl Address {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|option| option.0 == name).map(|option| option.1.as_str())
    }

    pub fn path_or<'a>(&'a self, otherwise: &'a str) -> &'a str {
        if self.path.is_empty() { otherwise } else { &self.path }
    }

    /// TLS settings that check the server's name and certificate against `sslrootcert` or else the public roots.
    pub fn tls(&self) -> Result<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        match self.roots()? {
            Some(own) => _ = roots.add_parsable_certificates(own),
            None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        }
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(EngineError::other)?;
        let builder = builder.with_root_certificates(roots);
        Ok(Arc::new(match self.identity()? {
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain, key).map_err(|error| EngineError::at("sslkey", error))?
            }
            None => builder.with_no_client_auth(),
        }))
    }

    /// A client for an engine that speaks HTTP. Credentials go to no proxy and to no redirect's target.
    pub fn agent(&self) -> Result<ureq::Agent> {
        use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
        let convert = |chain: Vec<CertificateDer<'_>>| -> Vec<_> {
            chain.iter().map(|one| Certificate::from_der(one).to_owned()).collect()
        };
        let roots = self.roots()?.map(|own| RootCerts::new_with_certs(&convert(own)));
        let identity = |(chain, _)| {
            let pem = std::fs::read(self.option("sslkey")?).ok()?;
            Some(ClientCert::new_with_certs(&convert(chain), PrivateKey::from_pem(&pem).ok()?))
        };
        let tls = TlsConfig::builder().root_certs(roots.unwrap_or(RootCerts::WebPki));
        let config = http::client()
            .tls_config(tls.client_cert(self.identity()?.and_then(identity)).build())
            .proxy(None)
            .max_idle_connections(16)
            .max_idle_connections_per_host(16)
            // ClickHouse closes a connection that has been idle for three seconds.
            .max_idle_age(std::time::Duration::from_secs(2))
            .timeout_connect(Some(carom_model::limits::ENGINE_CONNECT_TIMEOUT));
        Ok(config.build().into())
    }

    /// `None` stands for the public roots that are built in. As in libpq, `system` is the operating system's store.
    fn roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        if self.option("sslrootcert") != Some("system") {
            return self.certificates("sslrootcert");
        }
        let roots = rustls_native_certs::load_native_certs().certs;
        if roots.is_empty() {
            let cause = "this system has no root certificates; install ca-certificates";
            return Err(EngineError::at("sslrootcert=system", cause));
        }
        Ok(Some(roots))
    }

    fn certificates(&self, option: &str) -> Result<Option<Vec<CertificateDer<'static>>>> {
        let Some(path) = self.option(option) else { return Ok(None) };
        let place = format!("{option} {path}");
        match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Ok(all) if all.is_empty() => Err(EngineError::at(place, "it holds no PEM certificate")),
            Ok(all) => Ok(Some(all)),
            Err(error) => Err(EngineError::at(place, error)),
        }
    }

    fn identity(&self) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
        match (self.certificates("sslcert")?, self.option("sslkey")) {
            (Some(chain), Some(path)) => match PrivateKeyDer::from_pem_file(path) {
                Ok(key) => Ok(Some((chain, key))),
                Err(error) => Err(EngineError::at(format_args!("sslkey {path}"), error)),
            },
            (None, None) => Ok(None),
            _ => Err(EngineError::other("sslcert and sslkey go together")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.scheme == "dynamodb" && self.path.is_empty() { "" } else { "/" };
        write!(f, "{}://{}{slash}{}", self.scheme, self.hosts.join(","), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_several_hosts_and_hides_its_password() {
        let address = Form::STORE.parse("postgres://ann:p%40s/s@a,[::1]:26257/links?sslmode=disable").unwrap();
        assert_eq!(address.to_string(), "postgres://a:5432,[::1]:26257/links");
        assert_eq!((address.password.as_deref(), address.option("sslmode")), (Some("p@s/s"), Some("disable")));
        let hosted = Form::STORE.parse("postgres://a/b?pgbouncer=true&password=x+y%26&options=-c+jit%3Doff").unwrap();
        assert_eq!((hosted.option("password"), hosted.option("options")), (Some("x+y&"), Some("-c jit=off")));
        for wrong in
            ["mysql://a/b", "postgres:///b", "postgres://a:port/b", "postgres://a,/b", "postgres://a?secret=1", "a"]
        {
            assert!(Form::STORE.parse(wrong).is_err(), "{wrong}");
        }
    }
}
