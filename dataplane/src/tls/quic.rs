//! Configures BoringSSL, which quiche uses for the TLS in QUIC.

#![allow(unsafe_code)]

use std::io::{self, Write};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use boring::error::ErrorStack;
use boring::hash::MessageDigest;
use boring::hmac::HmacCtxRef;
use boring::pkey::PKey;
use boring::ssl::{
    CertificateCompressionAlgorithm, CertificateCompressor, ClientHello, NameType, SelectCertError, SslContextBuilder,
    SslMethod, SslOptions, TicketKeyCallbackResult,
};
use boring::symm::{Cipher, CipherCtxRef};
use boring_sys as ffi;
use carom_wire::TICKET_LIFETIME;
use foreign_types::{ForeignType, ForeignTypeRef};
use rustls::pki_types::CertificateDer;

use super::compression::Algorithm;
use super::hello::{Group, Hello};
use super::tickets::{Key, NAME_BYTES};
use super::{Certificates, TicketKeys};

pub fn quic_context(
    certificates: Arc<Certificates>,
    tickets: Arc<TicketKeys>,
) -> Result<SslContextBuilder, ErrorStack> {
    let mut context = SslContextBuilder::new(SslMethod::tls())?;
    context.set_options(SslOptions::CIPHER_SERVER_PREFERENCE);
    context.set_curves_list(groups(Group::default()))?;
    context.set_select_certificate_callback(move |hello| prepare(hello, &certificates).ok_or(SelectCertError::ERROR));
    context.add_certificate_compression_algorithm(Compressor::<true>)?;
    context.add_certificate_compression_algorithm(Compressor::<false>)?;
    // SAFETY: to seal, the callback writes the key's name and a random IV. It sets both contexts up before it succeeds.
    unsafe {
        context.set_ticket_key_callback(move |_, name, iv, cipher, mac, seals| {
            let wanted = (!seals).then_some(*name);
            match tickets.with_key(wanted.as_ref(), |key| Some(use_key(key, seals.then_some(name), iv, cipher, mac))) {
                Some(Ok(())) => TicketKeyCallbackResult::Success,
                Some(Err(_)) => TicketKeyCallbackResult::Error,
                None => TicketKeyCallbackResult::Noop,
            }
        });
    }
    // SAFETY: the context is alive, and these only set numbers.
    unsafe {
        ffi::SSL_CTX_set_num_tickets(context.as_ptr(), 1);
        ffi::SSL_CTX_set_session_psk_dhe_timeout(context.as_ptr(), TICKET_LIFETIME.as_secs() as u32);
    }
    Ok(context)
}

fn groups(classical: Group) -> &'static str {
    match classical {
        Group::X25519 => "X25519MLKEM768:X25519",
        Group::P256 => "X25519MLKEM768:P-256",
        Group::P384 => "X25519MLKEM768:P-384",
    }
}

/// Chooses the certificate and the group for one handshake.
fn prepare(mut hello: ClientHello<'_>, certificates: &Certificates) -> Option<()> {
    let (credential, group) =
        (certificates.choose(hello.servername(NameType::HOST_NAME))?, Hello::from_body(hello.as_bytes()).group);
    let session = hello.ssl_mut();
    if group != Group::default() {
        session.set_curves_list(groups(group)).ok()?;
    }
    // SAFETY: both are alive, and the session takes a reference of its own.
    (unsafe { ffi::SSL_add1_credential(session.as_ptr(), credential.for_quic.0.as_ptr()) } == 1).then_some(())
}

/// Sets BoringSSL up to open a ticket or, given a place for the key's name, to seal one.
fn use_key(
    key: &Key,
    name: Option<&mut [u8; NAME_BYTES]>,
    iv: &mut [u8; 16],
    cipher: &mut CipherCtxRef,
    mac: &mut HmacCtxRef,
) -> Result<(), ErrorStack> {
    let [cipher_key, mac_key] = &key.for_quic;
    match name {
        Some(name) => {
            *name = key.name;
            boring::rand::rand_bytes(iv)?;
            cipher.init_encrypt(&Cipher::aes_256_cbc(), cipher_key, iv)?;
        }
        None => cipher.init_decrypt(&Cipher::aes_256_cbc(), cipher_key, iv)?,
    }
    mac.init(mac_key, &MessageDigest::sha256())
}

struct Compressor<const IS_BROTLI: bool>;

impl<const IS_BROTLI: bool> CertificateCompressor for Compressor<IS_BROTLI> {
    const ALGORITHM: CertificateCompressionAlgorithm =
        if IS_BROTLI { CertificateCompressionAlgorithm::BROTLI } else { CertificateCompressionAlgorithm::ZLIB };
    const CAN_COMPRESS: bool = true;
    const CAN_DECOMPRESS: bool = false;

    fn compress<W: Write>(&self, message: &[u8], output: &mut W) -> io::Result<()> {
        if IS_BROTLI { Algorithm::Brotli } else { Algorithm::Zlib }.write_compressed(message, output)
    }
}

/// A chain and its key, parsed and checked once. The safe interface would do both again for every handshake.
pub struct QuicCredential(NonNull<ffi::SSL_CREDENTIAL>);

// SAFETY: BoringSSL allows a credential to be shared once it is set up, and counts its references atomically.
unsafe impl Send for QuicCredential {}
// SAFETY: as above.
unsafe impl Sync for QuicCredential {}

impl QuicCredential {
    /// Takes a chain and a key in DER form.
    pub fn new(chain: &[CertificateDer<'_>], key: &[u8]) -> Result<Self, ErrorStack> {
        let key = PKey::private_key_from_der(key)?;
        // SAFETY: it takes nothing, and returns a new credential or null.
        let credential = Self(NonNull::new(unsafe { ffi::SSL_CREDENTIAL_new_x509() }).ok_or_else(ErrorStack::get)?);
        // SAFETY: each buffer is a copy of bytes that are valid for their length. The credential takes references of its
        // own to the buffers and the key, and ours are each freed once.
        let is_set = unsafe {
            let copy = |der: &CertificateDer<'_>| ffi::CRYPTO_BUFFER_new(der.as_ptr(), der.len(), ptr::null_mut());
            let buffers: Vec<_> = chain.iter().map(copy).collect();
            let is_set = !buffers.contains(&ptr::null_mut())
                && ffi::SSL_CREDENTIAL_set1_cert_chain(credential.0.as_ptr(), buffers.as_ptr(), buffers.len()) == 1
                && ffi::SSL_CREDENTIAL_set1_private_key(credential.0.as_ptr(), key.as_ptr()) == 1;
            buffers.into_iter().for_each(|buffer| ffi::CRYPTO_BUFFER_free(buffer));
            is_set
        };
        if is_set { Ok(credential) } else { Err(ErrorStack::get()) }
    }
}

impl Drop for QuicCredential {
    fn drop(&mut self) {
        // SAFETY: this is our one reference.
        unsafe { ffi::SSL_CREDENTIAL_free(self.0.as_ptr()) }
    }
}
