//! Random numbers from the kernel, which are fit for secrets.

pub fn random_u64() -> u64 {
    getrandom::u64().expect("the kernel gives random numbers")
}

/// A random number that is never zero, which means "none" on the wire, and that fits SQL's signed integers.
pub fn random_id() -> u64 {
    (random_u64() >> 1).max(1)
}

/// 192 random bits, behind a prefix that secret scanners can look for.
pub fn new_token() -> String {
    format!("carom_{:016x}{:016x}{:016x}", random_u64(), random_u64(), random_u64())
}
