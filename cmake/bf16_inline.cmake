# Writes isobit/bf16_inline.h: the bfloat16 formulas in one file, with a prefix on every name that they define, so that
# none can clash with a user's.
function(write_bf16_inline output)
  set(constants ${PROJECT_SOURCE_DIR}/include/isobit/constants.h)
  set(template ${PROJECT_SOURCE_DIR}/src/formulas/bf16/inline.h.in)
  set(software_fma ${PROJECT_SOURCE_DIR}/src/formulas/software_fma.h) # Only some platforms include it.
  set(sources scalar.h rounding.h exponential.h bf16/functions.h bf16/rounding.h bf16/arithmetic.h bf16/elementary.h
    bf16.h bf16/scalar.h)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/formulas/)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${constants} ${template} ${software_fma} ${sources})

  set(formulas "")
  foreach(source ${sources})
    file(READ ${source} text)
    string(APPEND formulas "${text}")
  endforeach()
  file(READ ${software_fma} text)
  string(REPLACE "#include \"formulas/software_fma.h\"" "${text}" formulas "${formulas}")
  # Renaming would garble the comments, and only the library counts the functions.
  string(REGEX REPLACE "( *//|#pragma once|#include \"|#include <isobit|\nenum {)[^\n]*" "" formulas "${formulas}")
  string(REGEX REPLACE "\n\n+" "\n\n" formulas "${formulas}")
  file(READ ${template} header)
  string(REPLACE @formulas@ "@constants@${formulas}" header "${header}")

  string(REPLACE ";" "," searched "${header}") # A semicolon would split the list of matches.
  string(REGEX MATCHALL "\n(FORMULA [a-z_0-9]+|#define|typedef [a-z_0-9 ]+) [A-Za-z_0-9]+" names "${searched}")
  list(TRANSFORM names REPLACE ".* " "")
  list(FILTER names EXCLUDE REGEX "^(isobit|ISOBIT)_")
  list(REMOVE_DUPLICATES names)
  foreach(name ${names} ${names}) # Twice, since neighbours may share the character between them.
    string(REGEX REPLACE "([^A-Za-z_0-9])${name}([^A-Za-z_0-9])" "\\1isobit_detail_${name}\\2" header "${header}")
  endforeach()

  file(READ ${constants} text)
  string(REPLACE @constants@ "${text}" header "${header}")
  file(CONFIGURE OUTPUT ${output} CONTENT "@header@" @ONLY)
endfunction()

write_bf16_inline(${PROJECT_BINARY_DIR}/include/isobit/bf16_inline.h)
