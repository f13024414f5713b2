//! The virtual hosts and folders in Apache's settings, which say at what address a redirect was.

use carom_model::limits::{APACHE_SECTIONS, APACHE_VALUE_BYTES};

use crate::events::ImportError;

/// The first pass over a file gathers their settings, and the second follows where it is among them.
pub struct Sections {
    /// In the order in which they begin. The first is the file itself.
    all: Vec<Section>,
    /// The places of those that have not ended, from the outside in.
    open: Vec<usize>,
    begun: usize,
}

#[derive(Default)]
struct Section {
    is_virtual_host: bool,
    directory: Option<String>,
    server_name: Option<String>,
    document_root: Option<String>,
    rewrite_base: Option<String>,
    is_rewriting_off: Option<bool>,
}

impl Default for Sections {
    fn default() -> Self {
        Self { all: vec![Section::default()], open: vec![0], begun: 1 }
    }
}

impl Sections {
    /// `name` is a directive's, in lower case.
    pub fn gather(&mut self, line: u64, name: &str, arguments: &[&str]) -> Result<(), ImportError> {
        self.follow(name);
        if self.begun > APACHE_SECTIONS {
            return Err(ImportError::Unreadable(format!(
                "it has over {APACHE_SECTIONS} virtual hosts and folders; split it"
            )));
        }
        self.all.resize_with(self.begun, Section::default);
        let section = &mut self.all[self.open[self.open.len() - 1]];
        let value = arguments.first().map_or("", |word| word.trim_end_matches(['>', '/']));
        let kept = || {
            let too_long = || format!("line {line}: has a name or a path of over {APACHE_VALUE_BYTES} bytes");
            (value.len() <= APACHE_VALUE_BYTES)
                .then(|| value.to_owned())
                .ok_or_else(|| ImportError::Unreadable(too_long()))
        };
        match name {
            "<virtualhost" => section.is_virtual_host = true,
            "<directory" | "<directorymatch" => section.directory = Some(kept()?),
            "servername" if section.is_virtual_host && !value.contains("${") => section.server_name = Some(kept()?),
            "documentroot" => section.document_root = Some(kept()?),
            "rewritebase" => section.rewrite_base = Some(kept()?),
            "rewriteengine" => section.is_rewriting_off = Some(value.eq_ignore_ascii_case("off")),
            _ => {}
        }
        Ok(())
    }

    pub fn rewind(&mut self) {
        (self.open, self.begun) = (vec![0], 1);
    }

    pub fn follow(&mut self, name: &str) {
        match name {
            "<virtualhost" | "<directory" | "<directorymatch" => {
                self.open.push(self.begun);
                self.begun += 1;
            }
            "</virtualhost" | "</directory" | "</directorymatch" if self.open.len() > 1 => _ = self.open.pop(),
            _ => {}
        }
    }

    pub fn host(&self) -> Option<&str> {
        self.innermost(|section| section.server_name.as_deref())
    }

    pub fn is_rewriting_off(&self) -> bool {
        self.innermost(|section| section.is_rewriting_off).unwrap_or(false)
    }

    /// In a folder, a `RewriteRule` has its pattern and its target relative to that folder's path. Returns them whole.
    pub fn beneath_base(&self, pattern: &str, url: &str) -> Result<(String, String), &'static str> {
        let directory = self.innermost(|section| section.directory.as_deref());
        let base = match (self.innermost(|section| section.rewrite_base.as_deref()), directory) {
            (Some(base), _) => base,
            (None, Some(directory)) => self
                .innermost(|section| section.document_root.as_deref())
                .and_then(|root| directory.strip_prefix(root).filter(|rest| rest.is_empty() || rest.starts_with('/')))
                .ok_or("is in a <Directory> whose address is unknown; give that a `RewriteBase /PATH/`")?,
            (None, None) => return Ok((pattern.into(), url.into())),
        };
        let pattern = match pattern.strip_prefix('^').map(|path| path.strip_prefix("/?").unwrap_or(path)) {
            Some(path) if !base.is_empty() && !path.starts_with('/') => format!("^{base}/{path}"),
            _ => pattern.into(),
        };
        let is_relative = !url.starts_with('/') && !url.contains("://");
        Ok((pattern, if is_relative { format!("{base}/{url}") } else { url.into() }))
    }

    fn innermost<'a, T>(&'a self, setting: impl Fn(&'a Section) -> Option<T>) -> Option<T> {
        self.open.iter().rev().find_map(|&place| setting(self.all.get(place)?))
    }
}
