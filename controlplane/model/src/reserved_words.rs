//! The operator's additions to the words that codes may not be, or hold.

use carom_link::{fold, looks};

use crate::refusal::Refusal;

/// Each word comes with its shapes (see [`looks`]), so that `sh0p` is refused along with `shop`.
#[derive(Clone)]
pub struct ReservedWords {
    reserved: Vec<(String, Vec<String>)>,
    forbidden: Vec<(String, Vec<String>)>,
}

impl ReservedWords {
    pub fn new(reserved: &[String], forbidden: &[String]) -> Self {
        let shaped = |words: &[String]| words.iter().map(|word| (fold(word), looks(word))).collect();
        Self { reserved: shaped(reserved), forbidden: shaped(forbidden) }
    }

    pub fn check_alias(&self, code: &str) -> Result<(), Refusal> {
        self.objection(code).map_or(Ok(()), |cause| Err(Refusal::invalid("alias", cause)))
    }

    pub fn allow_generated(&self, code: &str) -> bool {
        self.objection(code).is_none()
    }

    fn objection(&self, code: &str) -> Option<String> {
        if self.reserved.is_empty() && self.forbidden.is_empty() {
            return None;
        }
        let (first_segment, whole) = (looks(code.split('/').next().unwrap_or_default()), looks(code));
        let is_reserved = |shape: &String| first_segment.contains(shape);
        if let Some((word, _)) = self.reserved.iter().find(|(_, shapes)| shapes.iter().any(is_reserved)) {
            return Some(format!("is reserved, or looks like the reserved word '{word}'"));
        }
        let is_held = |shape: &String| whole.iter().any(|look| look.contains(shape));
        let (word, _) = self.forbidden.iter().find(|(_, shapes)| shapes.iter().any(is_held))?;
        Some(format!("holds the forbidden word '{word}', or something that looks like it"))
    }
}
