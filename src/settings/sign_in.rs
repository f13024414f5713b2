//! The settings for signing in through OpenID Connect.

use carom_controlplane::{GroupTeam, OidcSettings, Role};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::{UsageError, values};

#[derive(Args)]
#[command(next_help_heading = "Signing in through OpenID Connect")]
pub struct OidcOptions {
    /// The provider's issuer, like https://accounts.google.com. Register the dashboard's /oidc/callback there
    #[arg(long, env = "CAROM_OIDC_ISSUER", value_name = "URL", value_parser = issuer)]
    oidc_issuer: Option<String>,

    #[arg(long, env = "CAROM_OIDC_CLIENT_ID", value_name = "ID")]
    oidc_client_id: Option<String>,

    #[arg(long, env = "CAROM_OIDC_CLIENT_SECRET", value_name = "SECRET", hide_env_values = true)]
    oidc_client_secret: Option<String>,

    /// Who signs in as an admin: email addresses, or @example.com for all of a domain
    #[arg(long, env = "CAROM_OIDC_ADMINS", value_name = "WHO,...", value_delimiter = ',', value_parser = people)]
    oidc_admins: Vec<String>,

    /// Who signs in as a member, with their address as their owner. * is everyone whom the provider lets in
    #[arg(long, env = "CAROM_OIDC_MEMBERS", value_name = "WHO,...", value_delimiter = ',', value_parser = people)]
    oidc_members: Vec<String>,

    /// Put those in a group of the provider's groups claim into a team, as a viewer, member, manager or admin
    #[arg(long, env = "CAROM_OIDC_TEAM", value_name = "GROUP=OWNER:ROLE,...", value_delimiter = ',', value_parser = group_team)]
    oidc_team: Vec<GroupTeam>,

    /// Accept addresses from a provider that never says whether they are verified
    #[arg(long, env = "CAROM_OIDC_TRUST_EMAILS", value_parser = BoolishValueParser::new())]
    oidc_trust_emails: bool,
}

/// Checks an issuer, and keeps it as it is written, since a final slash is part of it.
fn issuer(text: &str) -> Result<String, &'static str> {
    let url = values::server_url(text)?;
    (url.scheme() == "https" || values::is_loopback(&url)).then(|| text.to_owned()).ok_or("must begin with https://")
}

fn people(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_start_matches("*@").to_ascii_lowercase();
    match text.as_str() {
        "*" => Ok(text),
        _ if text.contains('@') => values::email(&format!("x{text}")).map(|_| text),
        _ => values::host_name(&text)
            .map(|domain| format!("@{domain}"))
            .map_err(|_| "write an email address, @example.com or *"),
    }
}

fn group_team(text: &str) -> Result<GroupTeam, &'static str> {
    let parsed = || {
        let (rest, role) = text.rsplit_once(':')?;
        let (group, owner) =
            rest.rsplit_once('=').map(|(group, owner)| (group.trim().to_owned(), owner.trim().to_owned()))?;
        let role = Role::named(&role.trim().to_ascii_lowercase())?;
        (!group.is_empty() && !owner.is_empty()).then_some(GroupTeam { group, owner, role })
    };
    parsed().ok_or("write a group, a team and a role, like staff=marketing:member")
}

impl OidcOptions {
    pub fn settings(self) -> Result<Option<OidcSettings>, UsageError> {
        let has_people = !(self.oidc_admins.is_empty() && self.oidc_members.is_empty() && self.oidc_team.is_empty());
        match (self.oidc_issuer, self.oidc_client_id) {
            (Some(issuer), Some(client_id)) => Ok(Some(OidcSettings {
                issuer,
                client_id,
                client_secret: self.oidc_client_secret,
                admins: self.oidc_admins,
                members: self.oidc_members,
                teams: self.oidc_team,
                trusts_emails: self.oidc_trust_emails,
            })),
            (None, None) if !has_people => Ok(None),
            _ => Err(UsageError(
                "--oidc-issuer and --oidc-client-id need each other, and the other --oidc settings need both".into(),
            )),
        }
    }
}
