//! Every target, told apart by the name of its binary.

#![no_main]

const NAME: &str = env!("CARGO_BIN_NAME");

libfuzzer_sys::fuzz_target!(init: carom_fuzz::write_seeds(NAME), |data: &[u8]| {
    (carom_fuzz::named(NAME).check)(data);
});
