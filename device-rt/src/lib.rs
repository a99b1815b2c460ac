//! The no_std runtime for event handlers on the BlueField-3 DPA.
