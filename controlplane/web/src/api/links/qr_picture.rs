//! Draws a QR code as SVG or PNG.

use std::fmt::Write;
use std::ops::Range;

use carom_model::brand::{Color, Logo};
use qrcodegen::QrCode;

pub struct Drawing<'a> {
    pub code: QrCode,
    /// In pixels.
    pub size: i32,
    /// In modules.
    pub margin: i32,
    pub color: Color,
    pub background: Color,
    /// With its `data:` address.
    pub logo: Option<(&'a str, Logo)>,
}

impl Drawing<'_> {
    pub fn svg(&self) -> String {
        let (Self { size, color, background, .. }, modules, mut path) = (self, self.modules(), String::new());
        let places = (0..modules).flat_map(|y| (0..modules).map(move |x| (x, y)));
        for (x, y) in places.filter(|&(x, y)| self.is_dark(x, y)) {
            let _ = write!(path, "M{x} {y}h1v1h-1z");
        }
        let (start, side) = (f64::from(self.clearing().start) + 0.5, self.clearing().len().saturating_sub(1));
        let image = |(address, _): &(&str, Logo)| {
            format!("<image x=\"{start}\" y=\"{start}\" width=\"{side}\" height=\"{side}\" href=\"{address}\"/>")
        };
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{size}\" height=\"{size}\" viewBox=\"0 0 {modules} {modules}\" \
             shape-rendering=\"crispEdges\"><rect width=\"{modules}\" height=\"{modules}\" fill=\"{background}\"/>\
             <path fill=\"{color}\" d=\"{path}\"/>{}</svg>\n",
            self.logo.as_ref().map(image).unwrap_or_default()
        )
    }

    pub fn png(&self) -> Result<Vec<u8>, png::EncodingError> {
        let scale = (self.size / self.modules()).max(2);
        let (width, mut file) = (self.modules() * scale, Vec::new());
        let mut encoder = png::Encoder::new(&mut file, width.cast_unsigned(), width.cast_unsigned());
        let is_dark = |x: i32, y: i32| self.is_dark(x / scale, y / scale);
        let pixels: Vec<u8> = if let Some((_, logo)) = &self.logo {
            encoder.set_color(png::ColorType::Rgb);
            let color = |x, y| if is_dark(x, y) { self.color.0 } else { self.over_background(logo, scale, x, y) };
            (0..width).flat_map(|y| (0..width).flat_map(move |x| color(x, y))).collect()
        } else {
            encoder.set_depth(png::BitDepth::One);
            if (self.color, self.background) != (Color::BLACK, Color::WHITE) {
                encoder.set_color(png::ColorType::Indexed);
                encoder.set_palette([self.color.0, self.background.0].concat());
            }
            let eight_pixels = |x: i32, y| (x..x + 8).fold(0, |byte, x| byte << 1 | u8::from(!is_dark(x, y)));
            (0..width).flat_map(|y| (0..width).step_by(8).map(move |x| eight_pixels(x, y))).collect()
        };
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(file)
    }

    fn modules(&self) -> i32 {
        self.code.size() + 2 * self.margin
    }

    /// The rows and the columns that are left blank for the logo. They cover about 7% of the code, which can lose 30%.
    fn clearing(&self) -> Range<i32> {
        let (middle, reach) = (self.modules() / 2, self.code.size() / 8);
        if self.logo.is_some() { middle - reach..middle + reach + 1 } else { 0..0 }
    }

    fn is_dark(&self, x: i32, y: i32) -> bool {
        let clearing = self.clearing();
        self.code.get_module(x - self.margin, y - self.margin) && !(clearing.contains(&x) && clearing.contains(&y))
    }

    /// The colour of a pixel that is not dark: the mean of the logo's pixels that fall on it, over the background.
    fn over_background(&self, logo: &Logo, scale: i32, x: i32, y: i32) -> [u8; 3] {
        let side = f64::from((self.clearing().len() as i32 - 1) * scale);
        let (step, middle) = (f64::from(logo.width.max(logo.height)) / side, f64::from(self.modules() * scale) / 2.0);
        let covered = |at: i32, length: u32| {
            let first = (f64::from(at) - middle) * step + f64::from(length) / 2.0;
            let end = (first + step).max(first.floor() + 1.0).min(length.into());
            if first < 0.0 { 0..0 } else { first as usize..end as usize }
        };
        let (mut sums, mut count) = ([0; 3], 0);
        for row in covered(y, logo.height) {
            for column in covered(x, logo.width) {
                let [own @ .., opacity] = logo.pixels[row * logo.width as usize + column].map(u64::from);
                for ((sum, own), behind) in sums.iter_mut().zip(own).zip(self.background.0) {
                    *sum += own * opacity + u64::from(behind) * (255 - opacity);
                }
                count += 255;
            }
        }
        if count == 0 { self.background.0 } else { sums.map(|sum| (sum / count) as u8) }
    }
}
