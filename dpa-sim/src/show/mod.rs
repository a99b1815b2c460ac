//! Profiles and estimates as people read them, for `host-loader` and the shared libraries alike.
//! Not a stable interface.

pub mod estimate;
pub mod profile;
pub mod text;

use anstyle::Style;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
