//! What must hold for any input to the parsers that we wrote. `make fuzz` runs these under libFuzzer.

mod click_logs;
mod files;
#[cfg(feature = "http3")]
mod http3;
mod imports;
mod links;
mod protocols;
mod settings;
mod wire;

pub struct Target {
    pub name: &'static str,
    /// Panics if it finds a bug. Returns true if the input was valid.
    pub check: fn(&[u8]) -> bool,
    /// Returns valid inputs for the fuzzer to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: &[Target] = &[
    Target { name: "http1", check: protocols::http1, seeds: protocols::http1_seeds },
    Target { name: "http2", check: protocols::http2, seeds: protocols::http2_seeds },
    Target { name: "proxy", check: protocols::proxy, seeds: protocols::proxy_seeds },
    Target { name: "snapshot", check: files::snapshot, seeds: files::snapshot_seeds },
    Target { name: "journal", check: files::journal, seeds: files::journal_seeds },
    Target { name: "spool", check: files::spool, seeds: files::spool_seeds },
    Target { name: "wire", check: wire::check, seeds: wire::seeds },
    Target { name: "links", check: links::check, seeds: links::seeds },
    Target { name: "imports", check: imports::check, seeds: imports::seeds },
    #[cfg(feature = "http3")]
    Target { name: "http3", check: http3::check, seeds: http3::seeds },
    Target { name: "click_logs", check: click_logs::check, seeds: click_logs::seeds },
    Target { name: "settings", check: settings::check, seeds: settings::seeds },
];

pub fn named(name: &str) -> &'static Target {
    TARGETS.iter().find(|target| target.name == name).expect("a known target")
}

/// Writes a target's seeds into the corpus that libFuzzer is about to read, which is its first folder.
pub fn write_seeds(name: &str) {
    let corpus = std::env::args_os().skip(1).map(std::path::PathBuf::from).find(|path| path.is_dir());
    for (number, seed) in (named(name).seeds)().into_iter().enumerate() {
        corpus.iter().for_each(|corpus| std::fs::write(corpus.join(format!("seed-{number}")), &seed).expect("room"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_is_a_good_input_and_damage_to_it_does_no_harm() {
        let mut rng = fastrand::Rng::with_seed(1);
        for Target { name, check, seeds } in TARGETS {
            let mut refused = 0;
            for seed in seeds() {
                assert!(check(&seed), "{name}: {}", seed.escape_ascii());
                for _ in 0..40 {
                    let (mut damaged, at) = (seed.clone(), rng.usize(..seed.len()));
                    damaged[at] = rng.u8(..);
                    damaged.truncate(if rng.u8(..4) == 0 { at } else { usize::MAX });
                    refused += usize::from(!check(&damaged));
                }
            }
            assert!(refused > 0, "{name} takes anything");
        }
    }
}
