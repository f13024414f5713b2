//! A certificate chain with its key, checked against each other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use crate::error::Error;

pub struct Credential {
    /// In lower case. A wildcard keeps its `*`.
    pub names: Vec<String>,
    /// Unix seconds.
    pub expires_at: i64,
    pub certified: Arc<CertifiedKey>,
    /// quiche has a TLS library of its own.
    #[cfg(feature = "http3")]
    pub for_quic: super::quic::QuicCredential,
}

/// Which of the two is at fault, and why.
pub enum Flaw {
    Chain(String),
    Key(String),
}

impl Credential {
    pub fn read((chain, key): &(PathBuf, PathBuf)) -> Result<Self, Error> {
        let read = |path: &Path| std::fs::read(path).map_err(Error::file(path));
        Self::parse(&read(chain)?, &read(key)?).map_err(|flaw| match flaw {
            Flaw::Chain(cause) => Error::file(chain)(std::io::Error::other(cause)),
            Flaw::Key(cause) => Error::file(key)(std::io::Error::other(cause)),
        })
    }

    /// Takes PEM.
    pub fn parse(chain: &[u8], key: &[u8]) -> Result<Self, Flaw> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.map_err(|error| Flaw::Chain(format!("it is damaged or cut short ({error})")))?;
        let leaf = chain.first().ok_or_else(|| Flaw::Chain("it holds no PEM certificate".into()))?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf)
            .map_err(|error| Flaw::Chain(format!("its certificate is damaged ({error})")))?;
        let alternatives = leaf.subject_alternative_name().ok().flatten();
        let names = alternatives.iter().flat_map(|names| &names.value.general_names);
        let names = names.filter_map(|name| {
            if let GeneralName::DNSName(name) = name { Some(name.to_ascii_lowercase()) } else { None }
        });
        let (names, expires_at) = (names.collect(), leaf.validity().not_after.timestamp());

        let key = PrivateKeyDer::from_pem_slice(key).map_err(|error| match error {
            pem::Error::NoItemsFound => Flaw::Key("it holds no PEM private key, or one that has a passphrase".into()),
            other => Flaw::Key(format!("it is damaged or cut short ({other})")),
        })?;
        let certified = CertifiedKey::from_der(chain, key.clone_key(), &rustls::crypto::aws_lc_rs::default_provider());
        let certified = certified.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                Flaw::Key("it is not the key of the first certificate in the chain".into())
            }
            rustls::Error::InvalidCertificate(_) => Flaw::Chain(format!("its certificate cannot be used ({error})")),
            other => Flaw::Key(format!("it cannot be used ({other})")),
        })?;
        Ok(Self {
            #[cfg(feature = "http3")]
            for_quic: super::quic::QuicCredential::new(&certified.cert, key.secret_der())
                .map_err(|error| Flaw::Key(format!("it cannot be used for HTTP/3 ({error})")))?,
            names,
            expires_at,
            certified: Arc::new(certified),
        })
    }
}
