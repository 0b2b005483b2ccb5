//! Connections, quoting and the private local server.

mod connection;
pub mod local;
mod pool;
mod quote;
mod target;

pub use connection::{Outcome, Row};
pub use pool::{Connection, Database};
pub use quote::{Literal, Sql, identifier, literal, qualified};
pub use target::Target;

/// The SQLSTATEs that apiloader reacts to.
pub mod sqlstate {
    pub const UNIQUE_VIOLATION: &[u8; 5] = b"23505";
    pub const UNDEFINED_TABLE: &[u8; 5] = b"42P01";
    pub const INSUFFICIENT_PRIVILEGE: &[u8; 5] = b"42501";
    pub const LOCK_NOT_AVAILABLE: &[u8; 5] = b"55P03";
}

/// Opens a transaction whose statements each see what others have committed, whatever the
/// server's default: waiting for a lock is pointless under an older snapshot.
pub const BEGIN: &str = "begin isolation level read committed";

/// For joins of tables without indexes or statistics. Postgres may expect one row where there are
/// thousands, and would then scan the other table once for each.
pub const NO_NESTED_LOOPS: &str = "set local enable_nestloop = off";
pub const ANY_JOINS: &str = "set local enable_nestloop to default";
