//! QR codes, in the terminal and in files.

use std::path::Path;

use anyhow::{Context, Result, bail};
use qrcodegen::{QrCode, QrCodeEcc};

use super::api::{Api, query_of};
use super::links::Which;
use super::output::print_line;
use crate::settings::UsageError;

const MARGIN: i32 = 4;

/// How a saved QR code looks.
#[derive(clap::Args)]
pub struct Look {
    /// The file's width in pixels
    #[arg(long, default_value_t = 512, value_name = "PIXELS")]
    size: u32,
    /// Like 0a7d5c. Colours that would not scan are refused
    #[arg(long, requires = "output")]
    color: Option<String>,
    #[arg(long, value_name = "COLOR", requires = "output")]
    background: Option<String>,
    /// The blank modules around the code [default: 4]
    #[arg(long, value_name = "N", requires = "output")]
    margin: Option<u32>,
    /// Put the domain's logo in the middle
    #[arg(long, requires = "output")]
    logo: bool,
}

/// Prints a QR code with two of its squares to a character, in black on white whatever the terminal's own colours are.
pub fn draw(text: &str) -> Result<()> {
    let code = QrCode::encode_text(text, QrCodeEcc::Low).context("the link is too long for a QR code")?;
    let span = || -MARGIN..code.size() + MARGIN;
    let block =
        |x, y| [' ', '▄', '▀', '█'][2 * usize::from(code.get_module(x, y)) + usize::from(code.get_module(x, y + 1))];
    let line = |y| span().map(|x| block(x, y)).collect::<String>();
    span().step_by(2).try_for_each(|y| print_line(format_args!("\x1b[38;5;16;48;5;231m{}\x1b[0m", line(y))))
}

pub fn save(api: &Api, which: &Which, output: &Path, look: Look, track: bool) -> Result<()> {
    let format = output.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if !matches!(format.as_str(), "svg" | "png") {
        bail!(UsageError("--output must end in .svg or .png".into()));
    }
    let mut picture = Vec::new();
    let [track, logo] = [track, look.logo].map(|is_on| is_on.then(|| "true".to_owned()));
    let [size, margin] = [Some(look.size), look.margin].map(|number| number.map(|number| number.to_string()));
    let colors = [("color", look.color), ("background", look.background)];
    let query = query_of(
        [("format", Some(format)), ("size", size), ("track", track), ("margin", margin), ("logo", logo)]
            .into_iter()
            .chain(colors),
    );
    std::io::copy(&mut api.download(&(which.path(api, "/qr") + &query))?, &mut picture)?;
    std::fs::write(output, picture).with_context(|| format!("cannot write {}", output.display()))
}
