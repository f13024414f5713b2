//! The key exchange and the signature of one handshake, which no server can avoid. The baseline server in `floor.rs`
//! does them for each connection.

use std::path::Path;

use anyhow::{Context, Result};
use rustls::SignatureScheme;
use rustls::crypto::SupportedKxGroup;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::Signer;

use super::Hello;

pub struct Cryptography {
    group: &'static dyn SupportedKxGroup,
    client_share: Vec<u8>,
    /// `None` for a resumed handshake, which has no signature.
    signer: Option<Box<dyn Signer>>,
}

impl Cryptography {
    pub fn new(hello: Hello, key: Option<&Path>) -> Result<Self> {
        let signer = |path: &Path| {
            let key = any_supported_type(&PrivateKeyDer::from_pem_file(path)?)?;
            key.choose_scheme(&[SignatureScheme::ECDSA_NISTP256_SHA256, SignatureScheme::RSA_PSS_SHA256])
                .context("the key cannot sign")
        };
        let group = hello.key_exchange();
        Ok(Self { group, client_share: group.start()?.pub_key().into(), signer: key.map(signer).transpose()? })
    }

    pub fn perform(&self) -> Result<()> {
        let exchanged = self.group.start_and_complete(&self.client_share)?;
        self.signer.iter().try_for_each(|signer| signer.sign(&exchanged.pub_key[..32]).map(drop))?;
        Ok(())
    }
}
