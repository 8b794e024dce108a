# Run at installation: has ${hallpass_program} write its man page and completions into the folder ${hallpass_reference}.
function(hallpass_print file)
  # `sudo cmake --install` may have left one that only root can write.
  file(REMOVE ${hallpass_reference}/${file})
  execute_process(COMMAND ${hallpass_program} ${ARGN} OUTPUT_FILE ${hallpass_reference}/${file} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

hallpass_print(hallpass.1.gz manual COMMAND gzip -9n)
hallpass_print(hallpass completions bash)
hallpass_print(_hallpass completions zsh)
hallpass_print(hallpass.fish completions fish)
