//! What the routes are served from. A handler names the capabilities that it needs, as in `creator: Arc<Creator>`.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use carom_engines::Clock;
use carom_model::access::{Caller, TokenHash};
use carom_service::auth::Credentials;
use carom_service::{
    abuse, audit, bulk, clicks, code_source, domains, feed, imports, keys, links, metrics, privacy, site, tags, teams,
    utm_templates, webhooks,
};

use crate::authenticator::Authenticator;
use crate::problem::{Problem, Result};
use crate::replies::Replies;

/// The router's state.
#[derive(Clone)]
pub struct Services(pub Arc<Capabilities>);

/// Declares [`Capabilities`], and lets a handler take each of its fields as an argument.
macro_rules! capabilities {
    ($($field:ident: $kind:ty,)*) => {
        pub struct Capabilities {
            $(pub $field: $kind,)*
        }

        $(impl FromRequestParts<Services> for $kind {
            type Rejection = Infallible;

            async fn from_request_parts(_: &mut Parts, services: &Services) -> Result<Self, Infallible> {
                Ok(services.0.$field.clone())
            }
        })*
    };
}

capabilities! {
    authenticator: Arc<Authenticator>,
    replies: Arc<Replies>,
    metrics: Arc<metrics::Metrics>,
    site: Arc<site::Site>,
    clock: Clock,
    reader: Arc<links::LinkReader>,
    creator: Arc<links::Creator>,
    editor: Arc<links::Editor>,
    explainer: Arc<links::Explainer>,
    bulk: Arc<bulk::BulkChanges>,
    tags: Arc<tags::Tags>,
    templates: Arc<utm_templates::UtmTemplates>,
    codes: Arc<code_source::CodeSource>,
    keys: Arc<keys::KeyAdmin>,
    invitations: Arc<teams::Invitations>,
    members: Arc<teams::Members>,
    shares: Arc<teams::Shares>,
    audit: Arc<audit::AuditLog>,
    eraser: Arc<privacy::Eraser>,
    domains: Arc<domains::DomainAdmin>,
    webhooks: Arc<webhooks::WebhookAdmin>,
    blocker: Arc<abuse::Blocker>,
    abuse_reports: Arc<abuse::Reports>,
    importer: Arc<imports::Importer>,
    exporter: Arc<imports::Exporter>,
    click_reports: Arc<clicks::Reports>,
    click_log: Arc<clicks::ClickLog>,
    live_streams: Arc<clicks::LiveStreams>,
    log_loader: Arc<clicks::LogLoader>,
    delivery_accounts: Arc<clicks::DeliveryAccounts>,
    worker_reports: Arc<carom_service::worker::WorkerReports>,
    edge_access: EdgeAccess,
    feed: Arc<feed::Feed>,
    fleet: Arc<feed::Fleet>,
    publisher: Arc<feed::Publisher>,
    sink: Arc<clicks::Sink>,
    visit_checker: Arc<links::VisitChecker>,
}

/// What an edge must show, and what it is told of this control plane.
#[derive(Clone, Copy)]
pub struct EdgeAccess {
    pub token: TokenHash,
    pub old_token: Option<TokenHash>,
    pub region: u8,
}

impl FromRequestParts<Services> for Credentials {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Services) -> Result<Self> {
        Ok(services.0.authenticator.credentials(&parts.headers))
    }
}

impl FromRequestParts<Services> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Services) -> Result<Self> {
        services.0.authenticator.caller(parts).await
    }
}
