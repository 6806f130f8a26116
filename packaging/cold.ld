/* The kernel maps code in blocks of 64 KiB and more, so one function in use makes its neighbours resident too.
   Here is what an idle daemon does not run, kept together. A pattern that matches nothing only costs memory. */
SECTIONS {
  .text.cold : {
    /* These do run, and would match below. */
    *(.text._ZN13host_upgrader3cli8dispatch* .text._ZN13host_upgrader3cli9arguments* .text._ZN13host_upgrader3cli4node5serve*)
    *(.text._ZN13host_upgrader6update8packages6kernel* .text._ZN13host_upgrader3cli4node13sole_instance*)
    *(.text._ZN13host_upgrader7rollout7machine4turn7surging* .text._ZN13host_upgrader6report5fixes3log12whole_second*)
    *(.text._ZN13host_upgrader6update4boot7modules7Modules4path* .text._ZN9roxmltree* .text.*6places*11leave_queue*)

    *(.text._ZN4core5slice4sort6stable5drift4sort* .text._ZN4core5slice4sort6stable9quicksort*)
    *(.text._ZN13host_upgrader3cli*)
    *(.text._ZN13host_upgrader6report4pool* .text._ZN13host_upgrader6report5fleet* .text._ZN13host_upgrader6report6finish*)
    *(.text._ZN13clap_complete* .text._ZN11clap_mangen* .text._ZN3csv* .text._ZN17annotate_snippets* .text.*backtrace_rs*)
    *(.text._ZN13host_upgrader7rollout7machine4turn* .text._ZN13host_upgrader6report5fixes*)
    *(.text._ZN13host_upgrader7rollout7machine5queue6places* .text._ZN13host_upgrader7rollout7machine8followed*)
    *(.text._ZN13host_upgrader7rollout4node12applications* .text._ZN13host_upgrader4kube12applications*)
    *(.text._ZN13host_upgrader4kube8eviction* .text._ZN13host_upgrader6daemon8forecast* .text._ZN13host_upgrader6daemon5gates*)
    *(.text._ZN13host_upgrader6update9container* .text._ZN13host_upgrader6report7silence* .text._ZN13host_upgrader6config8approval*)
    *(.text._ZN12clap_builder6output13help_template* .text._ZN12clap_builder5error* .text._ZN12serde_saphyr3ser*)
    *(.text._ZN4core5slice4sort8unstable* .text._ZN4core5slice4sort6shared5pivot* .text.*btree*BalancingContext*)
    *(.text._ZN11encoding_rs7variant* .text._ZN4jiff3fmt7strtime5parse* .text._ZN9libunwind* .text._ZN5gimli* .text._ZN9addr2line*)
    *(.text.*core..fmt..Debug* .text._ZN12serde_saphyr2de7snippet* .text.*handshake..server* .text.*h2..server*)
    /* The API server speaks HTTP/2 and TLS 1.3, with other ciphers than these. */
    *(.text._ZN5hyper5proto2h1* .text.*socks* .text.*tls12* .text.*mldsa* .text.*ripemd* .text.*ed25519*)
    *edwards25519*(.text .text.*)
    *chacha*(.text .text.*)
    *mldsa*(.text .text.*)
    *gcmsiv*(.text .text.*)
    *sha1-*(.text .text.*)
    /* A host uses one source. */
    *(.text.*host_upgrader..update..packages..manager* .text._ZN13host_upgrader7rollout5round10resolution*)
    *(.text._ZN13host_upgrader6update5image6ostree* .text._ZN13host_upgrader6update5image5bootc*)
    *(.text._ZN13host_upgrader6update8packages* .text._ZN13host_upgrader6update4boot*)
  }
  /* A panic aborts, so nothing needs the tables for unwinding, which are an eighth of the file. */
  /DISCARD/ : { *(.eh_frame) }
} INSERT AFTER .text;

/* The same for tables: those of legacy character sets, and of the ciphers above. */
SECTIONS {
  .rodata.cold : {
    *(.rodata._ZN11encoding_rs* .rodata.kObject* .rodata.*mldsa*)
    *edwards25519*(.rodata .rodata.*)
  }
} INSERT AFTER .rodata;
