//! Layouts that DPA programs and their hosts agree on.
