//! The routes that sign in and out.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use carom_model::limits::{OIDC_TTL, SESSION_TTL};
use carom_service::auth::OidcAttempt;
use serde::Deserialize;
use serde_json::json;

use super::NO_SCRIPT;
use super::layout::{no_script_page, sign_in_page};
use crate::authenticator::{Authenticator, Purpose, is_secure};
use crate::extract::{JsonBody, PathText};
use crate::problem::Problem;

const CALLBACK: &str = "/oidc/callback";

pub fn router(authenticator: Arc<Authenticator>) -> Router {
    let home = async || Redirect::to("/");
    Router::new()
        .route("/sign-in", get(home).post(sign_in))
        // A chat's preview must not use the link up.
        .route("/sign-in/{token}", get(follow_link).head(async || StatusCode::OK))
        .route("/sign-out", post(sign_out))
        .route("/oidc/start", post(start_oidc))
        .route(CALLBACK, get(finish_oidc))
        .route(NO_SCRIPT, get(home).post(no_script_page))
        .with_state(authenticator)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    key: String,
}

async fn sign_in(
    State(authenticator): State<Arc<Authenticator>>,
    headers: HeaderMap,
    JsonBody(Key { key }): JsonBody<Key>,
) -> Result<impl IntoResponse, Problem> {
    authenticator.check_csrf(&headers)?;
    let token = authenticator.auth.sign_in_with_key(&key, authenticator.address(&headers)).await?;
    Ok((StatusCode::NO_CONTENT, [authenticator.set_cookie(&headers, Purpose::Session, &token, SESSION_TTL)]))
}

async fn sign_out(
    State(authenticator): State<Arc<Authenticator>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    authenticator.check_csrf(&headers)?;
    authenticator.auth.sign_out(&authenticator.cookie(&headers, Purpose::Session).unwrap_or_default()).await?;
    Ok((StatusCode::NO_CONTENT, [authenticator.set_cookie(&headers, Purpose::Session, "", Duration::ZERO)]))
}

async fn follow_link(
    State(authenticator): State<Arc<Authenticator>>,
    headers: HeaderMap,
    PathText(token): PathText,
) -> Response {
    enter(&authenticator, &headers, authenticator.auth.sign_in_with_link(&token).await)
}

async fn start_oidc(
    State(authenticator): State<Arc<Authenticator>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    authenticator.check_csrf(&headers)?;
    let OidcAttempt { url, cookie } = authenticator.auth.provider()?.start(&callback_url(&headers)).await?;
    Ok(([authenticator.set_cookie(&headers, Purpose::Oidc, &cookie, OIDC_TTL)], Json(json!({ "go_to": url }))))
}

async fn finish_oidc(
    State(authenticator): State<Arc<Authenticator>>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Response {
    let (cookie, query) =
        (authenticator.cookie(&headers, Purpose::Oidc).unwrap_or_default(), query.unwrap_or_default());
    let (callback, address) = (callback_url(&headers), authenticator.address(&headers));
    enter(&authenticator, &headers, authenticator.auth.sign_in_with_provider(&callback, &cookie, &query, address).await)
}

/// Sends the browser to the first page with its new session, or shows why it has none.
fn enter(authenticator: &Authenticator, headers: &HeaderMap, session: carom_service::Result<String>) -> Response {
    match session {
        Ok(token) => {
            let cookies = [
                authenticator.set_cookie(headers, Purpose::Session, &token, SESSION_TTL),
                authenticator.set_cookie(headers, Purpose::Oidc, "", Duration::ZERO),
            ];
            (AppendHeaders(cookies), Redirect::to("/")).into_response()
        }
        Err(error) => sign_in_page(authenticator, headers, Some(&error.into())),
    }
}

/// The provider checks this address against the one that is registered, so the client's word for the host will do.
fn callback_url(headers: &HeaderMap) -> String {
    let host = headers
        .get("x-forwarded-host")
        .or(headers.get(header::HOST))
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    format!("{}://{host}{CALLBACK}", if is_secure(headers) { "https" } else { "http" })
}
