/* The kernel maps code in blocks of 64 KiB and more, so one function in use makes its neighbours resident too.
   Here is what an idle daemon does not run, kept together. A pattern that matches nothing only costs memory. */
SECTIONS {
  .text.cold : {
    *(.text.*host_upgrader3cli* .text.*host_upgrader..cli..*)
    *(.text.*host_upgrader6report4pool* .text.*host_upgrader6report5fleet* .text.*host_upgrader6report6finish*)
    *(.text.*clap_complete* .text.*clap_mangen* .text.*csv* .text.*html_escape*)
    *(.text.*annotate_snippets* .text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz_oxide*)
    *(.text.*core..fmt..Debug*)
    *(.text.*slice4sort6stable5drift* .text.*slice4sort6stable9quicksort* .text.*slice4sort8unstable*)
    /* A host uses one source. */
    *(.text.*host_upgrader6update8packages* .text.*host_upgrader..update..packages..* .text.*regex_lite*)
    *(.text.*host_upgrader6update6ostree* .text.*host_upgrader..update..ostree..*)
  }
} INSERT AFTER .text;
