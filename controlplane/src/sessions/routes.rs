//! Signing in and out.

use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Proof, check_csrf, cookie_name, is_secure, issue, proof_of, read_cookie, set_cookie, sign_in_path};
use crate::control::App;
use crate::dashboard::sign_in_page;
use crate::http::{JsonBody, PathText, Problem};
use crate::keys::{Caller, bearer};
use crate::limits::{OIDC_TTL, SESSION_TTL};
use crate::secrets::hash_token;

const CALLBACK: &str = "/oidc/callback";

pub fn api_router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(make_sign_in_link))
}

/// What only the dashboard uses.
pub fn page_router() -> Router<App> {
    Router::new()
        .route("/sign-in", post(sign_in))
        .route("/sign-in/{token}", get(follow_link).head(async || StatusCode::OK))
        .route("/sign-out", post(sign_out))
        .route("/oidc/start", post(start_oidc))
        .route(CALLBACK, get(finish_oidc))
}

#[derive(Serialize, ToSchema)]
struct SignInLink {
    /// To follow the address of the API.
    path: String,
}

/// Make a link that signs in to the dashboard
///
/// It works once, within an hour, and its session can do what this key can.
#[utoipa::path(post, path = "/v1/sign-in-links", tag = "keys", responses((status = 201, description = "The link.", body = SignInLink)))]
async fn make_sign_in_link(
    State(app): State<App>,
    caller: Caller,
    headers: HeaderMap,
) -> Result<(StatusCode, Json<SignInLink>), Problem> {
    // Or a session could renew itself for ever.
    bearer(&headers).ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "this needs a key, and not a session"))?;
    Ok((StatusCode::CREATED, Json(SignInLink { path: sign_in_path(&app, caller.key).await? })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    key: String,
}

async fn sign_in(
    State(app): State<App>,
    headers: HeaderMap,
    JsonBody(Key { key }): JsonBody<Key>,
) -> Result<impl IntoResponse, Problem> {
    check_csrf(&app, &headers)?;
    let caller = Caller::with_key(&app, &headers, hash_token(key.trim().as_bytes()), "key").await?;
    let token = issue(&app, Proof::Key(caller.key), false).await?;
    Ok((StatusCode::NO_CONTENT, [set_cookie(&app, &headers, "session", &token, SESSION_TTL)]))
}

async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Result<impl IntoResponse, Problem> {
    check_csrf(&app, &headers)?;
    let token = read_cookie(&headers, &cookie_name(&app, &headers, "session")).unwrap_or_default();
    if app.store.session(hash_token(token.as_bytes())).await?.is_some() {
        app.store.take_session(hash_token(token.as_bytes())).await?;
    }
    Ok((StatusCode::NO_CONTENT, [set_cookie(&app, &headers, "session", "", Duration::ZERO)]))
}

async fn follow_link(State(app): State<App>, headers: HeaderMap, PathText(token): PathText) -> Response {
    let redeem = async {
        let (hash, spent) = (hash_token(token.as_bytes()), || {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "That link has been used, or has expired. `carom dashboard` prints a new one.",
            )
        });
        // Read first, so that guessing writes nothing.
        proof_of(&app, app.store.session(hash).await?, true).ok_or_else(spent)?;
        proof_of(&app, app.store.take_session(hash).await?, true).ok_or_else(spent)
    };
    enter(&app, &headers, redeem.await).await
}

async fn enter(app: &App, headers: &HeaderMap, proof: Result<Proof, Problem>) -> Response {
    match async { issue(app, proof?, false).await }.await {
        Ok(token) => {
            let cookies = [
                set_cookie(app, headers, "session", &token, SESSION_TTL),
                set_cookie(app, headers, "oidc", "", Duration::ZERO),
            ];
            (AppendHeaders(cookies), Redirect::to("/")).into_response()
        }
        Err(problem) => sign_in_page(app, headers, Some(&problem)),
    }
}

/// The provider checks it against the one that is registered, so the client's word for the host will do.
fn callback_url(headers: &HeaderMap) -> String {
    let host = headers
        .get("x-forwarded-host")
        .or(headers.get(header::HOST))
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    format!("{}://{host}{CALLBACK}", if is_secure(headers) { "https" } else { "http" })
}

fn no_provider() -> Problem {
    Problem::not_found("this server has no --oidc-issuer")
}

async fn start_oidc(State(app): State<App>, headers: HeaderMap) -> Result<impl IntoResponse, Problem> {
    check_csrf(&app, &headers)?;
    let (url, attempt) = app.oidc.as_ref().ok_or_else(no_provider)?.start(callback_url(&headers)).await?;
    Ok(([set_cookie(&app, &headers, "oidc", &attempt, OIDC_TTL)], Json(json!({ "go_to": url }))))
}

async fn finish_oidc(State(app): State<App>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let finish = async {
        let (address, attempt) = (
            app.limits.address(&headers),
            read_cookie(&headers, &cookie_name(&app, &headers, "oidc")).unwrap_or_default(),
        );
        app.limits.allow_signing_in(address, [0; _])?;
        let email = app
            .oidc
            .as_ref()
            .ok_or_else(no_provider)?
            .finish(callback_url(&headers), &attempt, &query.unwrap_or_default())
            .await;
        email.inspect_err(|_| app.limits.note_sign_in(address, [0; _], false)).map(Proof::Email)
    };
    enter(&app, &headers, finish.await).await
}
