# Each CPU target that this processor runs must give the committed hashes.
include(${CMAKE_CURRENT_LIST_DIR}/expect.cmake)

function(expect_hashes file target)
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/${file} committed)
  expect(0 "fingerprint" ${ISOBIT} check --bits --device ${target} ${ARGN})
  string(REGEX MATCHALL "[^\n]+ hash [0-9a-f]+" found "${text}")
  if(NOT found STREQUAL committed)
    list(REMOVE_ITEM found ${committed})
    list(JOIN found "\n " new)
    message(FATAL_ERROR "The cases on ${target} differ from tests/${file}. These lines are not in it:\n ${new}\n"
      "If the change is meant, run `make hashes`, and say in CHANGELOG.md which results have new bits.")
  endif()
endfunction()

expect(0 "CPU target" ${ISOBIT} info cpu)
string(REGEX MATCHALL "[a-z0-9]+ +CPU target" targets "${text}")
list(TRANSFORM targets REPLACE " .*" "")
foreach(target ${targets})
  expect_hashes(hashes.txt ${target})
  expect_hashes(forward_hashes.txt ${target} --forward)
endforeach()
