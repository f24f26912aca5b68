//! Memory that processes share, and the locks in it.

pub(crate) mod lock;
pub(crate) mod region;
pub(crate) mod turn;
