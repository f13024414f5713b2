//! The routes that sign in and out.

use std::time::Duration;

use axum::http::{StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use carom_model::limits::{OIDC_TTL, SESSION_TTL};
use carom_service::auth::OidcAttempt;
use serde::Deserialize;
use serde_json::json;

use super::layout::{no_script_page, sign_in_page};
use super::viewer::Browser;
use super::{NO_SCRIPT, joining};
use crate::authenticator::{Purpose, is_secure};
use crate::extract::{JsonBody, PathText};
use crate::problem::{Problem, Result};
use crate::state::Services;

const CALLBACK: &str = "/oidc/callback";

pub fn router() -> Router<Services> {
    let home = async || Redirect::to("/");
    Router::new()
        .route("/sign-in", get(home).post(sign_in))
        // A chat app that previews the link with `HEAD` must not use it up.
        .route("/sign-in/{token}", get(follow_link).head(async || StatusCode::OK))
        .route("/join/{token}", get(joining::show).post(joining::accept))
        .route("/sign-out", post(sign_out))
        .route("/oidc/start", post(start_oidc))
        .route(CALLBACK, get(finish_oidc))
        .route(NO_SCRIPT, get(home).post(no_script_page))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignIn {
    key: Option<String>,
    email: Option<String>,
    password: Option<String>,
}

async fn sign_in(browser: Browser, JsonBody(given): JsonBody<SignIn>) -> Result<impl IntoResponse> {
    let Browser { authenticator, headers } = &browser;
    authenticator.check_csrf(headers)?;
    let (auth, address) = (&authenticator.auth, authenticator.address(headers));
    let token = match given {
        SignIn { key: Some(key), .. } => auth.sign_in_with_key(&key, address).await?,
        SignIn { email: Some(email), password: Some(password), .. } => {
            auth.sign_in_with_password(&email, &password, address).await?
        }
        SignIn { email: Some(_), .. } => return Err(Problem::invalid("password", "is needed")),
        SignIn { .. } => return Err(Problem::invalid("email", "is needed, or else a key")),
    };
    Ok((StatusCode::NO_CONTENT, [browser.set_cookie(Purpose::Session, &token, SESSION_TTL)]))
}

async fn sign_out(browser: Browser) -> Result<impl IntoResponse> {
    let Browser { authenticator, headers } = &browser;
    authenticator.check_csrf(headers)?;
    authenticator.auth.sign_out(&authenticator.cookie(headers, Purpose::Session).unwrap_or_default()).await?;
    Ok((StatusCode::NO_CONTENT, [browser.set_cookie(Purpose::Session, "", Duration::ZERO)]))
}

async fn follow_link(browser: Browser, PathText(token): PathText) -> Response {
    let Browser { authenticator, headers } = &browser;
    enter(&browser, authenticator.auth.sign_in_with_link(&token, authenticator.address(headers)).await)
}

async fn start_oidc(browser: Browser) -> Result<impl IntoResponse> {
    let Browser { authenticator, headers } = &browser;
    authenticator.check_csrf(headers)?;
    let OidcAttempt { url, cookie } = authenticator.auth.provider()?.start(&callback_url(&browser)).await?;
    Ok(([browser.set_cookie(Purpose::Oidc, &cookie, OIDC_TTL)], Json(json!({ "go_to": url }))))
}

async fn finish_oidc(browser: Browser, uri: Uri) -> Response {
    let (Browser { authenticator, headers }, query) = (&browser, uri.query().unwrap_or_default());
    let cookie = authenticator.cookie(headers, Purpose::Oidc).unwrap_or_default();
    let (callback, address) = (callback_url(&browser), authenticator.address(headers));
    enter(&browser, authenticator.auth.sign_in_with_provider(&callback, &cookie, query, address).await)
}

/// Sends the browser to the first page with its new session, or shows why it has none.
fn enter(browser: &Browser, session: carom_service::Result<String>) -> Response {
    match session {
        Ok(token) => {
            let session = browser.set_cookie(Purpose::Session, &token, SESSION_TTL);
            let no_attempt = browser.set_cookie(Purpose::Oidc, "", Duration::ZERO);
            (AppendHeaders([session, no_attempt]), Redirect::to("/")).into_response()
        }
        Err(error) => sign_in_page(browser, Some(&error.into())),
    }
}

/// The provider checks this address against the one that is registered, so it is safe to take the host from the client.
fn callback_url(Browser { authenticator, headers }: &Browser) -> String {
    let host = headers.get("x-forwarded-host").or(headers.get(header::HOST));
    let host = host.and_then(|host| host.to_str().ok()).unwrap_or_default();
    format!("{}://{host}{}{CALLBACK}", if is_secure(headers) { "https" } else { "http" }, authenticator.dashboard_path)
}
