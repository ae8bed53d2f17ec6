//! What passes between an agent and a manager.

mod session;

pub use session::{AgentEnd, Delivery, ManagerEnd, Reporter, SessionClosed, session};
