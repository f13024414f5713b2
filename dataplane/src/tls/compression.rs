//! Compresses certificate chains (RFC 8879), for TCP and for QUIC.
//!
//! Before a QUIC client has proved its address, a server may send only three times what it has received. A chain that
//! does not fit costs a round trip.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};

use rustls::CertificateCompressionAlgorithm;
use rustls::compress::{CertCompressor, CompressionFailed, CompressionLevel};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::limits::COMPRESSED_CHAINS;

/// A chain is mostly keys and signatures, so more effort would save a few bytes and hold a core up for milliseconds.
const BROTLI_QUALITY: i32 = 5;
const BROTLI_WINDOW_BITS: i32 = 16;

/// Chrome knows only Brotli, and Safari only zlib.
#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    Brotli,
    Zlib,
}

thread_local! {
    /// The compressed messages, by a hash of the algorithm and the message.
    static COMPRESSED: RefCell<HashMap<u128, Vec<u8>>> = RefCell::default();
}

impl Algorithm {
    /// Writes `message` in compressed form. Each thread compresses a message only once.
    pub fn write_compressed(self, message: &[u8], output: &mut dyn Write) -> io::Result<()> {
        let key = xxh3_128_with_seed(message, self as u64);
        COMPRESSED.with_borrow_mut(|cache| {
            if !cache.contains_key(&key) {
                if cache.len() >= COMPRESSED_CHAINS {
                    cache.clear();
                }
                cache.insert(key, self.compress_anew(message)?);
            }
            output.write_all(&cache[&key])
        })
    }

    fn compress_anew(self, mut message: &[u8]) -> io::Result<Vec<u8>> {
        let mut compressed = Vec::new();
        match self {
            Self::Brotli => {
                let parameters = brotli::enc::BrotliEncoderParams {
                    quality: BROTLI_QUALITY,
                    lgwin: BROTLI_WINDOW_BITS,
                    ..Default::default()
                };
                brotli::BrotliCompress(&mut message, &mut compressed, &parameters).map(|_| compressed)
            }
            Self::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(compressed, flate2::Compression::best());
                encoder.write_all(message).and_then(|()| encoder.finish())
            }
        }
    }
}

impl CertCompressor for Algorithm {
    fn compress(&self, message: Vec<u8>, _: CompressionLevel) -> Result<Vec<u8>, CompressionFailed> {
        let mut compressed = Vec::new();
        self.write_compressed(&message, &mut compressed).map(|()| compressed).map_err(|_| CompressionFailed)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        match self {
            Self::Brotli => CertificateCompressionAlgorithm::Brotli,
            Self::Zlib => CertificateCompressionAlgorithm::Zlib,
        }
    }
}
