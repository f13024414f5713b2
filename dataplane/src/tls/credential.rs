//! A certificate chain with its key, checked against each other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::error::X509Error;
use x509_parser::extensions::GeneralName;

use crate::error::Error;

pub struct Credential {
    /// The host names that the certificate covers, in lower case. A wildcard keeps its `*`.
    pub names: Vec<String>,
    /// Unix seconds.
    pub expires_at: i64,
    pub certified: Arc<CertifiedKey>,
    /// The same chain and key for BoringSSL, which quiche uses.
    #[cfg(feature = "http3")]
    pub for_quic: super::quic::QuicCredential,
}

/// Why a chain and a key cannot be used, by the file that is at fault.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error(transparent)]
    Key(#[from] KeyError),
}

#[derive(Debug, thiserror::Error)]
pub enum ChainError {
    #[error("it is damaged or cut short ({0})")]
    Pem(#[source] pem::Error),
    #[error("it holds no PEM certificate")]
    Empty,
    #[error("its certificate is damaged ({0})")]
    Damaged(#[source] x509_parser::nom::Err<X509Error>),
    #[error("its certificate cannot be used ({0})")]
    Unusable(#[source] rustls::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it is damaged or cut short ({0})")]
    Pem(#[source] pem::Error),
    #[error("it holds no PEM private key, or one that has a passphrase")]
    Missing,
    #[error("it is not the key of the first certificate in the chain")]
    Mismatched,
    #[error("it cannot be used ({0})")]
    Unusable(#[source] rustls::Error),
    #[cfg(feature = "http3")]
    #[error("it cannot be used for HTTP/3 ({0})")]
    UnusableForQuic(#[source] boring::error::ErrorStack),
}

impl Credential {
    pub fn read((chain, key): &(PathBuf, PathBuf)) -> Result<Self, Error> {
        let read = |path: &Path| std::fs::read(path).map_err(Error::file(path));
        Self::parse(&read(chain)?, &read(key)?).map_err(|error| match error {
            CredentialError::Chain(cause) => Error::file(chain)(std::io::Error::other(cause)),
            CredentialError::Key(cause) => Error::file(key)(std::io::Error::other(cause)),
        })
    }

    /// Parses a chain and a key in PEM form.
    pub fn parse(chain: &[u8], key: &[u8]) -> Result<Self, CredentialError> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.map_err(ChainError::Pem)?;
        let leaf = chain.first().ok_or(ChainError::Empty)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf).map_err(ChainError::Damaged)?;
        let alternatives = leaf.subject_alternative_name().ok().flatten();
        let names = alternatives.iter().flat_map(|names| &names.value.general_names);
        let names = names.filter_map(|name| {
            if let GeneralName::DNSName(name) = name { Some(name.to_ascii_lowercase()) } else { None }
        });
        let (names, expires_at) = (names.collect(), leaf.validity().not_after.timestamp());

        let key = PrivateKeyDer::from_pem_slice(key).map_err(|error| match error {
            pem::Error::NoItemsFound => KeyError::Missing,
            other => KeyError::Pem(other),
        })?;
        let certified = CertifiedKey::from_der(chain, key.clone_key(), &rustls::crypto::aws_lc_rs::default_provider());
        let certified = certified.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => CredentialError::Key(KeyError::Mismatched),
            rustls::Error::InvalidCertificate(_) => CredentialError::Chain(ChainError::Unusable(error)),
            other => CredentialError::Key(KeyError::Unusable(other)),
        })?;
        Ok(Self {
            #[cfg(feature = "http3")]
            for_quic: super::quic::QuicCredential::new(&certified.cert, key.secret_der())
                .map_err(KeyError::UnusableForQuic)?,
            names,
            expires_at,
            certified: Arc::new(certified),
        })
    }
}
