//! Lets a request that makes a key, a webhook or a share be repeated after its reply was lost.

use axum::extract::{FromRequest, Request};
use carom_engines::random::random_u64;
use carom_model::access::{Caller, hash_token};
use carom_model::limits::BODY_BYTES;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::extract::{idempotency_key, parse_json, read_body};
use crate::problem::{Problem, Result};

pub struct Repeatable<T> {
    pub body: T,
    /// The `Idempotency-Key` with the body, if there is that header.
    request: Option<Vec<u8>>,
}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Repeatable<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let bytes = read_body(body, BODY_BYTES).await?;
        let key = idempotency_key(&parts.headers)?;
        Ok(Self { body: parse_json(&bytes)?, request: key.map(|key| [key.as_bytes(), b"\n", &bytes].concat()) })
    }
}

impl<T> Repeatable<T> {
    /// The id of what it makes. The same request of the same caller gets the same one, by which a repeat is known.
    pub fn id(&self, caller: &Caller) -> String {
        let of_request = |request: &Vec<u8>| {
            let hash =
                hash_token(&[json!([caller.key, caller.owner, caller.name]).to_string().as_bytes(), request].concat());
            u64::from_be_bytes(std::array::from_fn(|place| hash[place]))
        };
        format!("{:016x}", self.request.as_ref().map_or_else(random_u64, of_request))
    }
}
