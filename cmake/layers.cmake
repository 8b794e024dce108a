# Each target sees only its own top folder and those of the targets that it links,
# so an include against the direction of the layers does not compile.
function(hallpass_expose target folder)
  string(REGEX REPLACE "/.*" "" top ${folder})
  set(view ${PROJECT_BINARY_DIR}/include/${top})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${top} ${view}/${top} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${view})
endfunction()

# A static library hallpass_<name> of every source file directly in FOLDERS.
function(hallpass_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "FOLDERS;PUBLIC;PRIVATE")
  list(TRANSFORM layer_FOLDERS APPEND /*.[ch]pp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(hallpass_${name} STATIC ${sources})
  set_target_properties(hallpass_${name} PROPERTIES LINKER_LANGUAGE CXX)
  list(GET layer_FOLDERS 0 folder)
  hallpass_expose(hallpass_${name} ${folder})
  target_link_libraries(hallpass_${name} PUBLIC ${layer_PUBLIC} PRIVATE ${layer_PRIVATE})
endfunction()
