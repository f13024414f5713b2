//! The store of record: small traits of reads and conditional writes, and one folder for each engine.
//!
//! A store holds no rule. A caller reads what it needs, lets `carom_model` decide, and asks for a write that happens only
//! if nothing in its way has changed meanwhile. Each method is atomic, and a write is durable when it returns.

#![forbid(unsafe_code)]

mod traits;

pub use self::traits::*;
