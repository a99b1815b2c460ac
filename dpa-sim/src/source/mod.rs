//! What an ELF says about its code: function names, source lines and backtraces.
