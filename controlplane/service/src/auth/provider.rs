//! The requests to an OpenID Connect provider, and the checks on its ID token (OpenID Connect Core 1.0, section 3.1.3).

use bytes::Bytes;
use carom_engines::http;
use carom_model::limits::BODY_BYTES;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::Agent;
use ureq::http::request::Builder;
use ureq::http::{Request, StatusCode};

#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error(transparent)]
    Unreachable(#[from] ureq::Error),
    #[error("it answered {0}: {1}")]
    Refused(StatusCode, String),
    #[error("its answer cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("its ID token is not valid: {0}")]
    Token(#[from] jsonwebtoken::errors::Error),
    #[error("it calls itself {0}, and --oidc-issuer must be spelled exactly so")]
    OtherIssuer(String),
    #[error("{0}")]
    Unexpected(&'static str),
}

/// What discovery has found out.
#[derive(Deserialize)]
pub struct Provider {
    issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    userinfo_endpoint: Option<String>,
    jwks_uri: String,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(skip)]
    signing_keys: Vec<DecodingKey>,
}

#[derive(Deserialize)]
pub struct Tokens {
    access_token: String,
    id_token: String,
}

#[derive(Deserialize)]
pub struct Claims {
    sub: String,
    nonce: Option<String>,
    #[serde(default)]
    aud: Value,
    pub email: Option<String>,
    pub email_verified: Option<bool>,
}

impl Provider {
    pub async fn discover(agent: &Agent, issuer: &str) -> Result<Self, ProviderError> {
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let provider: Self = ask(agent, Request::get(url), Bytes::new()).await?;
        if provider.issuer != issuer {
            return Err(ProviderError::OtherIssuer(provider.issuer));
        }
        // A key of a kind that is not known is skipped, as RFC 7517 asks.
        let set: Value = ask(agent, Request::get(&provider.jwks_uri), Bytes::new()).await?;
        let keys =
            set["keys"].as_array().into_iter().flatten().filter(|key| key["use"] != "enc" && key["kty"] != "oct");
        let signing_keys =
            keys.filter_map(|key| DecodingKey::from_jwk(&serde_json::from_value(key.clone()).ok()?).ok()).collect();
        Ok(Self { signing_keys, ..provider })
    }

    pub fn takes_basic_auth(&self) -> bool {
        let methods = self.token_endpoint_auth_methods_supported.as_ref();
        methods.is_none_or(|all| all.iter().any(|one| one == "client_secret_basic"))
    }

    /// Checks the ID token's signature, issuer, audience, expiry and nonce.
    pub fn verify(
        &self,
        tokens: &Tokens,
        client_id: &str,
        secret: Option<&str>,
        nonce: &str,
    ) -> Result<Claims, ProviderError> {
        let algorithm = jsonwebtoken::decode_header(&tokens.id_token)?.alg;
        let mut validation = Validation::new(algorithm);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[client_id]);
        validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        let shared = secret.filter(|_| algorithm.family() == AlgorithmFamily::Hmac);
        let shared = shared.map(|secret| DecodingKey::from_secret(secret.as_bytes())).transpose()?;
        let keys = self.signing_keys.iter().chain(&shared).filter(|key| key.family() == algorithm.family());
        let attempts = keys.map(|key| jsonwebtoken::decode::<Claims>(&tokens.id_token, key, &validation));
        let claims =
            attempts.reduce(Result::or).ok_or(ProviderError::Unexpected("it has no key for its ID token"))??.claims;
        if claims.nonce.as_deref() != Some(nonce) || claims.aud.as_array().is_some_and(|audiences| audiences.len() > 1)
        {
            return Err(ProviderError::Unexpected("its ID token is for another sign-in, or for other clients too"));
        }
        Ok(claims)
    }

    /// Asks for the claims about the user whom `verified` names.
    pub async fn user_info(&self, agent: &Agent, tokens: &Tokens, verified: &Claims) -> Result<Claims, ProviderError> {
        let url = self.userinfo_endpoint.as_ref().ok_or(ProviderError::Unexpected("it gives no email address"))?;
        let request = Request::get(url).header("authorization", format!("Bearer {}", tokens.access_token));
        let user: Claims = ask(agent, request, Bytes::new()).await?;
        if user.sub == verified.sub { Ok(user) } else { Err(ProviderError::Unexpected("it describes another user")) }
    }
}

pub async fn ask<T: DeserializeOwned>(agent: &Agent, request: Builder, body: Bytes) -> Result<T, ProviderError> {
    let request = request.header("accept", "application/json").body(body).map_err(ureq::Error::from)?;
    let reply = http::send(agent, request, BODY_BYTES as u64).await?;
    if !reply.status().is_success() {
        return Err(ProviderError::Refused(reply.status(), String::from_utf8_lossy(reply.body()).into()));
    }
    Ok(serde_json::from_slice(reply.body())?)
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::{EncodingKey, Header};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_id_token_is_refused_for_any_wrong_claim_or_signature() {
        const SECRET: &str = "a secret that is long enough to be a key";
        let urls = json!({ "issuer": "https://id.example", "authorization_endpoint": "", "token_endpoint": "", "jwks_uri": "" });
        let provider: Provider = serde_json::from_value(urls).unwrap();
        let passes = |name: &str, value: Value, secret: Option<&str>| {
            let mut claims =
                json!({ "iss": "https://id.example", "aud": "carom", "sub": "1", "nonce": "n", "exp": u32::MAX });
            claims[name] = value;
            let key = EncodingKey::from_secret(SECRET.as_bytes()).unwrap();
            let id_token = jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap();
            provider.verify(&Tokens { access_token: String::new(), id_token }, "carom", secret, "n").is_ok()
        };
        assert!(passes("aud", json!(["carom"]), Some(SECRET)));
        assert!(!passes("sub", json!("1"), Some(&SECRET.to_uppercase())) && !passes("sub", json!("1"), None));
        let wrong =
            [("iss", json!("https://other.example")), ("aud", json!("other")), ("aud", json!(["carom", "other"]))];
        for (name, value) in wrong.into_iter().chain([("exp", json!(1)), ("nonce", json!("m")), ("nonce", Value::Null)])
        {
            assert!(!passes(name, value.clone(), Some(SECRET)), "{name}: {value}");
        }
    }
}
