//! The options that say which clicks a command is about.

use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(clap::Args)]
#[command(next_help_heading = "Which clicks")]
pub struct Filters {
    /// A date or an RFC 3339 time, or how long ago, like 7d [default: the first click]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// A date, which is included, or an RFC 3339 time, or how long ago [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// The zone in which days are cut, like Asia/Kolkata [default: this machine's]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    tz: Option<String>,
    /// Only links with this tag
    #[arg(long, conflicts_with = "code")]
    tag: Option<String>,
    /// Only this owner's links
    #[arg(long, conflicts_with = "code")]
    owner: Option<String>,
    /// Two letters like DE, or unknown
    #[arg(long)]
    country: Option<String>,
    /// A site like instagram.com, or direct
    #[arg(long, value_name = "SITE")]
    referrer: Option<String>,
    /// desktop, mobile, tablet, tv or unknown
    #[arg(long)]
    device: Option<String>,
    /// A name like Safari
    #[arg(long)]
    browser: Option<String>,
    /// A name like Android
    #[arg(long)]
    system: Option<String>,
    /// qr for scans of a tracked QR code, or link for the other clicks
    #[arg(long)]
    via: Option<String>,
    /// Only clicks with this utm_source, or none
    #[arg(long, value_name = "TEXT")]
    utm_source: Option<String>,
    /// The same for utm_medium
    #[arg(long, value_name = "TEXT")]
    utm_medium: Option<String>,
    /// The same for utm_campaign
    #[arg(long, value_name = "TEXT")]
    utm_campaign: Option<String>,
}

impl Filters {
    pub fn zone(&self) -> String {
        self.tz.clone().unwrap_or_else(|| TimeZone::system().iana_name().unwrap_or("UTC").to_owned())
    }

    /// Whether the answer must come from the rows of single clicks, which may begin later than the range.
    pub fn narrows_clicks(&self) -> bool {
        self.parameters().iter().skip_while(|(name, _)| *name != "country").any(|(_, value)| value.is_some())
    }

    /// As the API names them.
    pub fn parameters(&self) -> Vec<(&'static str, Option<String>)> {
        let time = |text: &Option<String>| {
            let ago = text
                .as_deref()
                .and_then(|text| Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok());
            ago.map(|time| time.to_string()).or(text.clone())
        };
        let texts = [
            ("tag", &self.tag),
            ("owner", &self.owner),
            ("country", &self.country),
            ("referrer", &self.referrer),
            ("device", &self.device),
            ("browser", &self.browser),
            ("system", &self.system),
            ("via", &self.via),
            ("utm_source", &self.utm_source),
            ("utm_medium", &self.utm_medium),
            ("utm_campaign", &self.utm_campaign),
        ];
        let times = [("from", time(&self.from)), ("to", time(&self.to)), ("tz", Some(self.zone()))];
        times.into_iter().chain(texts.map(|(name, value)| (name, value.clone()))).collect()
    }
}
