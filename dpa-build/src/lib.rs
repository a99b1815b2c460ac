//! Cross-compiles a crate for the BlueField-3 DPA and checks the image.
