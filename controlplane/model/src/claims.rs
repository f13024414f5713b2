//! What a new link lays claim to, and which link is in its way.
//!
//! A store inserts a link only if no stored link holds one of its claims, and otherwise returns the holders. Both the
//! store's check and the decision that follows use [`Claim::is_held_by`], so they cannot disagree.

use carom_link::{KeyBuf, MAX_PREFIX_SEGMENTS, fold, looks};
use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::link::{Link, Source};
use crate::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// To be its owner's only plain link to its target. The holder is reused in place of the new link.
    Target = 0,
    /// Its code. If either link ignores case, the code in any case.
    Code = 1,
    /// Its place: no other owner's link above it forwards the paths beneath itself.
    Path = 2,
    /// The look of its code: no other owner's code can be mistaken for it.
    Shape = 3,
}

impl Claim {
    pub fn is_held_by(self, new: &Link, other: &Link) -> bool {
        let (code, others) = (new.code.as_str(), other.code.as_str());
        new.domain == other.domain
            && match self {
                Self::Target => {
                    (&new.owner, &new.url) == (&other.owner, &other.url) && new.reuse_hash() == other.reuse_hash()
                }
                Self::Code => code == others || (new.ignore_case || other.ignore_case) && fold(code) == fold(others),
                Self::Path => {
                    other.behaviour.forward_path
                        && new.owner != other.owner
                        && prefixes(code).any(|prefix| fold(prefix) == fold(others))
                }
                Self::Shape => {
                    new.owner != other.owner && looks(others).iter().any(|shape| looks(code).contains(shape))
                }
            }
    }

    /// Two links that are made at the same moment cannot see each other. If each would hold the other's claim, they have
    /// one of these names in common, and a shared store lets only one of them take it.
    ///
    /// No name is needed where only one of the two makes the claim, as with a path. That link counts as the first.
    pub fn names(self, link: &Link) -> SmallVec<[ClaimName; 2]> {
        let seed = (self as u64) << 32 | u64::from(link.domain.0);
        let name = |bytes: &[u8]| ClaimName(xxh3_64_with_seed(bytes, seed).cast_signed());
        match self {
            Self::Target => link.reuse_hash().map(|hash| name(&hash.to_le_bytes())).into_iter().collect(),
            Self::Code => smallvec![name(fold(link.code.as_str()).as_bytes())],
            Self::Path => SmallVec::new(),
            Self::Shape => looks(link.code.as_str()).iter().map(|shape| name(shape.as_bytes())).collect(),
        }
    }
}

/// A hash of what a claim is to. It is stored, and so rests on the numbers of [`Claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimName(pub i64);

/// The codes of the links that a link with this code would lie beneath: `a` and `a/b` for `a/b/c`.
pub fn prefixes(code: &str) -> impl Iterator<Item = &str> {
    code.match_indices('/').take(MAX_PREFIX_SEGMENTS).map(|(slash, _)| &code[..slash])
}

/// A link that is yet to be stored.
#[derive(Clone, Debug)]
pub struct Draft {
    pub link: Link,
    /// A conflict names the first of these that is held.
    pub claims: &'static [Claim],
}

impl Draft {
    pub fn claim_names(&self) -> impl Iterator<Item = ClaimName> {
        self.claims.iter().flat_map(|claim| claim.names(&self.link))
    }

    /// A link that a caller of the API asks for.
    pub fn requested(link: Link, may_reuse: bool) -> Self {
        let claims: &[Claim] = if !link.has_generated_code() {
            &[Claim::Code, Claim::Path, Claim::Shape]
        } else if may_reuse && link.reuse_hash().is_some() {
            &[Claim::Target, Claim::Code]
        } else {
            &[Claim::Code]
        };
        Self { link, claims }
    }

    /// A link from a file. Its code may be in print already, so it may look like another. In a dry run, a row without a
    /// code gets none.
    pub fn imported(link: Link, is_dry_run: bool) -> Self {
        let claims: &[Claim] = match link.source {
            Source::List if is_dry_run => &[Claim::Target],
            Source::List => &[Claim::Target, Claim::Code],
            Source::Api | Source::Caseless | Source::Import => &[Claim::Code, Claim::Path],
        };
        Self { link, claims }
    }
}

/// Why a draft cannot be stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    pub claim: Claim,
    pub holder: Box<Link>,
}

/// What a caller of the API gets for a draft that has a conflict.
pub enum Resolution {
    Reuse(Box<Link>),
    /// Its generated code belongs to an alias or an imported link, so it needs another.
    NewCode,
    Refuse(Refusal),
}

impl Conflict {
    pub fn resolve(self, draft: &Draft) -> Resolution {
        Resolution::Refuse(Refusal::conflict(match self.claim {
            Claim::Target => return Resolution::Reuse(self.holder),
            Claim::Code if draft.link.has_generated_code() => return Resolution::NewCode,
            Claim::Code => "alias: is taken, in this or another letter case; the code of a dead link stays taken",
            Claim::Path => "alias: lies beneath another owner's link that forwards its path",
            Claim::Shape => "alias: looks too much like another owner's code",
        }))
    }
}

/// For each draft, its conflict with one of the `stored` links, or with an earlier draft that has no conflict itself.
pub fn conflicts(drafts: &[Draft], stored: &[Link]) -> Vec<Option<Conflict>> {
    let mut holders = Holders::new(drafts, stored);
    let decide = |draft| {
        let conflict = holders.conflict(draft);
        holders.extend(conflict.is_none().then_some(&draft.link));
        conflict
    };
    drafts.iter().map(decide).collect()
}

type Candidates<'a> = SmallVec<[&'a Link; 1]>;

/// Links in memory, indexed so that the holder of a claim is found at once.
pub struct Holders<'a> {
    by_folded_key: HashMap<KeyBuf, Candidates<'a>>,
    by_reuse_hash: HashMap<i64, Candidates<'a>>,
    /// `None` if no draft claims a shape, since shapes are costly to work out.
    by_shape: Option<HashMap<String, Candidates<'a>>>,
}

impl<'a> Holders<'a> {
    /// `drafts` are those that it will be asked about.
    pub fn new<'d>(drafts: impl IntoIterator<Item = &'d Draft>, links: impl IntoIterator<Item = &'a Link>) -> Self {
        let by_shape = drafts.into_iter().any(|draft| draft.claims.contains(&Claim::Shape)).then(HashMap::new);
        let mut holders = Self { by_folded_key: HashMap::new(), by_reuse_hash: HashMap::new(), by_shape };
        holders.extend(links);
        holders
    }

    pub fn extend(&mut self, links: impl IntoIterator<Item = &'a Link>) {
        for link in links {
            self.by_folded_key.entry(KeyBuf::new(link.domain, &link.code, true)).or_default().push(link);
            if let Some(hash) = link.reuse_hash() {
                self.by_reuse_hash.entry(hash).or_default().push(link);
            }
            if let Some(by_shape) = &mut self.by_shape {
                looks(link.code.as_str()).into_iter().for_each(|shape| by_shape.entry(shape).or_default().push(link));
            }
        }
    }

    pub fn conflict(&self, Draft { link, claims }: &Draft) -> Option<Conflict> {
        claims.iter().find_map(|&claim| Some(Conflict { claim, holder: self.holder(claim, link)?.clone().into() }))
    }

    /// Returns a holder for each of the draft's claims that is held.
    pub fn of(&self, Draft { link, claims }: &Draft) -> impl Iterator<Item = &'a Link> {
        claims.iter().filter_map(|&claim| self.holder(claim, link))
    }

    fn holder(&self, claim: Claim, link: &Link) -> Option<&'a Link> {
        let code = link.code.as_str();
        let with_code = |code| self.by_folded_key.get(&KeyBuf::folded(link.domain, code));
        let candidates: SmallVec<[_; 2]> = match claim {
            Claim::Target => self.by_reuse_hash.get(&link.reuse_hash()?).into_iter().collect(),
            Claim::Code => with_code(code).into_iter().collect(),
            Claim::Path => prefixes(code).filter_map(with_code).collect(),
            Claim::Shape => looks(code).iter().filter_map(|shape| self.by_shape.as_ref()?.get(shape)).collect(),
        };
        let holders = candidates.into_iter().flatten().copied().filter(|other| claim.is_held_by(link, other));
        // A conflict names the link with the very same code, or else the first.
        holders.min_by_key(|other| other.code != link.code)
    }
}

#[cfg(test)]
mod tests {
    use carom_link::DomainId;

    use super::*;
    use crate::testing::{alias, exact};

    fn held(new: Link, stored: &[Link]) -> Option<Claim> {
        conflicts(&[Draft::requested(new, true)], stored).remove(0).map(|conflict| conflict.claim)
    }

    #[test]
    fn a_code_is_taken_in_any_case_unless_both_links_match_exactly() {
        assert_eq!(held(alias("SALE", "ann"), &[exact("Sale", "ann")]), Some(Claim::Code));
        assert_eq!(held(exact("SALE", "bob"), &[alias("Sale", "ann")]), Some(Claim::Code));
        assert_eq!(held(exact("SALE", "bob"), &[exact("Sale", "ann")]), None);
        assert_eq!(held(Link { domain: DomainId(1), ..alias("sale", "ann") }, &[alias("sale", "ann")]), None);
    }

    #[test]
    fn only_another_owner_is_kept_from_a_look_alike_or_from_beneath_a_forwarding_link() {
        let mut stored = [alias("paypal", "ann"), alias("docs", "ann")];
        assert_eq!(held(alias("docs/a", "bob"), &stored), None);
        stored[1].behaviour.forward_path = true;
        let of = |owner| ["paypa1", "DOCS/a/b"].map(|code| held(alias(code, owner), &stored));
        assert_eq!((of("bob"), of("ann")), ([Some(Claim::Shape), Some(Claim::Path)], [None, None]));
        assert_eq!(conflicts(&[Draft::imported(exact("paypa1", "bob"), false)], &stored), [None]);
    }

    #[test]
    fn drafts_that_are_each_in_the_others_way_share_a_name() {
        let links =
            ["sale", "SALE", "sa1e", "saIe", "paypai", "paypaI", "paypal", "docs", "docs/a"].into_iter().flat_map(
                |code| ["ann", "bob"].into_iter().flat_map(move |owner| [alias(code, owner), exact(code, owner)]),
            );
        let drafts: Vec<_> = links.map(|link| Draft::requested(link, true)).collect();
        let is_kept_out =
            |one: &Draft, by: &Draft| one.claims.iter().any(|claim| claim.is_held_by(&one.link, &by.link));
        for (one, other) in drafts.iter().flat_map(|one| drafts.iter().map(move |other| (one, other))) {
            let share_a_name = one.claim_names().any(|name| other.claim_names().any(|others| others == name));
            assert!(share_a_name || !is_kept_out(one, other) || !is_kept_out(other, one), "{one:?} {other:?}");
        }
    }

    #[test]
    fn each_claim_that_is_held_has_its_own_holder() {
        let stored = [alias("paypal", "ann"), alias("other", "ann"), alias("PAYPA1", "bob")];
        let draft = Draft::requested(alias("paypa1", "bob"), true);
        assert!(Holders::new([&draft], &stored).of(&draft).eq([&stored[2], &stored[0]]));
    }

    #[test]
    fn only_a_live_plain_link_of_the_same_owner_is_reused() {
        let (plain, new) = (exact("aaaaaaa", "ann"), || exact("bbbbbbb", "ann"));
        assert_eq!(held(new(), std::slice::from_ref(&plain)), Some(Claim::Target));
        assert_eq!(held(new(), &[Link { revoked: true, ..plain.clone() }]), None);
        assert_eq!(held(new(), &[Link { title: Some("a".into()), ..plain.clone() }]), None);
        assert_eq!(held(new(), &[Link { owner: "bob".into(), ..plain.clone() }]), None);
        assert_eq!(conflicts(&[Draft::requested(new(), false)], &[plain]), [None]);
    }

    #[test]
    fn a_draft_is_in_the_way_of_later_ones_only_if_it_gets_through_itself() {
        let drafts = [alias("paypa1", "bob"), alias("PAYPA1", "ann"), alias("paypa1", "ann")];
        let found = conflicts(&drafts.map(|link| Draft::requested(link, true)), &[alias("paypal", "ann")]);
        let claims: Vec<_> = found.into_iter().map(|conflict| conflict.map(|conflict| conflict.claim)).collect();
        assert_eq!(claims, [Some(Claim::Shape), None, Some(Claim::Code)]);
    }
}
