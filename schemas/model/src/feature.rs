//! The one message for a part that this build was made without.

/// `what` is the flag or the value that asked for the Cargo `feature`.
pub fn absent(what: &str, feature: &str) -> String {
    format!(
        "{what} needs the feature {feature:?}, which this build lacks; \
         cargo build --release builds every feature"
    )
}
