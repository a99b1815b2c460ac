//! Example programs for the BlueField-3 DPA.
