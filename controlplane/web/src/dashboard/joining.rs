//! The page of an invitation or of a link that resets a password.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use carom_model::limits::{ACCOUNT_PASSWORD_CHARS, SESSION_TTL};
use carom_model::people::{Invitation, Purpose as Aim};
use carom_service::teams::{Invitations, Offer};
use maud::html;
use serde::Deserialize;
use serde_json::json;

use super::NO_SCRIPT;
use super::layout::{door, sign_in_page, single_sign_on};
use super::viewer::Browser;
use super::widgets::alert;
use crate::authenticator::{Purpose, team_cookie};
use crate::extract::{JsonBody, PathText};
use crate::problem::Result;

pub async fn show(invitations: Arc<Invitations>, browser: Browser, PathText(token): PathText) -> Response {
    let Offer { invitation: Invitation { owner, email, purpose, .. }, person } = match invitations.offer(&token).await {
        Ok(offer) => offer,
        Err(error) => return sign_in_page(&browser, Some(&error.into())),
    };
    let (title, button, is_joining) = match purpose {
        Aim::Join(_) => (format!("Join {owner}"), "Join", true),
        Aim::Reset(_) => ("Choose a new password".into(), "Save and sign in", false),
    };
    let (has_password, is_new) =
        (person.as_ref().is_some_and(|person| person.password_hash.is_some()), person.is_none() || !is_joining);
    let content = html! {
        @if let Aim::Join(role) = purpose { p { "You are invited as " @if role.name() == "admin" { "an " } @else { "a " } (role.name()) "." } }
        @if is_joining && !has_password { (single_sign_on(&browser)) }
        @if is_new || has_password {
            form.stack method="post" action=(NO_SCRIPT) data-api={ "POST /join/" (token) } {
                label { "Email address" input type="email" value=(email) readonly autocomplete="username"; }
                label {
                    @if is_new { "Password" } @else { "Your password" }
                    input type="password" name="password" required autofocus minlength=[is_new.then_some(*ACCOUNT_PASSWORD_CHARS.start())] autocomplete=(if is_new { "new-password" } else { "current-password" });
                }
                p.hint { @if is_new { "Choose one of at least " (ACCOUNT_PASSWORD_CHARS.start()) " characters." } @else { "You have an account here already." } }
                (alert())
                button.wide.primary { (button) }
            }
        }
    };
    door(&browser, StatusCode::OK, &title, content)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Password {
    password: String,
}

pub async fn accept(
    invitations: Arc<Invitations>,
    browser: Browser,
    PathText(token): PathText,
    JsonBody(Password { password }): JsonBody<Password>,
) -> Result<impl IntoResponse> {
    let Browser { authenticator, headers } = &browser;
    authenticator.check_csrf(headers)?;
    let (session, owner) = invitations.accept(&token, &password, authenticator.address(headers)).await?;
    let cookies = [browser.set_cookie(Purpose::Session, &session, SESSION_TTL), team_cookie(&owner)];
    Ok((AppendHeaders(cookies), Json(json!({ "go_to": "/" }))))
}
