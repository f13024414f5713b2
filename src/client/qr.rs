//! QR codes, in the terminal and in files.

use std::path::Path;

use anyhow::{Context, Result, bail};
use qrcodegen::{QrCode, QrCodeEcc};

use super::api::Api;
use super::links::Which;
use super::output::print_line;
use crate::settings::UsageError;

const MARGIN: i32 = 4;

/// Prints a QR code with two of its squares to a character, in black on white whatever the terminal's own colours are.
pub fn draw(text: &str) -> Result<()> {
    let code = QrCode::encode_text(text, QrCodeEcc::Low).context("the link is too long for a QR code")?;
    let span = || -MARGIN..code.size() + MARGIN;
    let block =
        |x, y| [' ', '▄', '▀', '█'][2 * usize::from(code.get_module(x, y)) + usize::from(code.get_module(x, y + 1))];
    let line = |y| span().map(|x| block(x, y)).collect::<String>();
    span().step_by(2).try_for_each(|y| print_line(format_args!("\x1b[38;5;16;48;5;231m{}\x1b[0m", line(y))))
}

pub fn save(api: &Api, which: &Which, output: &Path, size: u32, track: bool) -> Result<()> {
    let format = output.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if !matches!(format.as_str(), "svg" | "png") {
        bail!(UsageError("--output must end in .svg or .png".into()));
    }
    let mut picture = Vec::new();
    let track = if track { "&track=true" } else { "" };
    std::io::copy(
        &mut api.download(&format!("{}format={format}&size={size}{track}", which.path("/qr")))?,
        &mut picture,
    )?;
    std::fs::write(output, picture).with_context(|| format!("cannot write {}", output.display()))
}
