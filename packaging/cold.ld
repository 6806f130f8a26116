/* The kernel maps code in blocks of 64 KiB and more, so one function in use makes its neighbours resident too.
   Here is what an idle daemon does not run, kept together. A pattern that matches nothing only costs memory. */
SECTIONS {
  .text.cold : {
    /* These do run, and would match below. */
    *(.text._ZN13host_upgrader3cli8dispatch* .text._ZN13host_upgrader3cli9arguments* .text._ZN13host_upgrader3cli4node5serve*)
    *(.text._ZN13host_upgrader6update8packages6kernel*)

    *(.text._ZN4core5slice4sort6stable5drift4sort* .text._ZN4core5slice4sort6stable9quicksort*)
    *(.text._ZN13host_upgrader3cli*)
    *(.text._ZN13host_upgrader6report4pool* .text._ZN13host_upgrader6report5fleet* .text._ZN13host_upgrader6report6finish*)
    *(.text._ZN13clap_complete* .text._ZN11clap_mangen* .text._ZN3csv* .text._ZN17annotate_snippets* .text.*backtrace_rs*)
    *(.text._ZN13host_upgrader7rollout7machine4turn* .text._ZN13host_upgrader6report5fixes*)
    /* A host uses one source. */
    *(.text._ZN13host_upgrader6update5image6ostree* .text._ZN13host_upgrader6update5image5bootc*)
    *(.text._ZN13host_upgrader6update8packages* .text._ZN13host_upgrader6update4boot* .text._ZN9roxmltree*)
  }
  /* A panic aborts, so nothing needs the tables for unwinding, which are an eighth of the file. */
  /DISCARD/ : { *(.eh_frame) }
} INSERT AFTER .text;
