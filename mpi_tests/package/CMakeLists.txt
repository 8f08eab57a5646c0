meshckpt_add_run(package.exports LABELS unit COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh ${CMAKE_NM}
                 $<TARGET_FILE:meshckpt> $<TARGET_FILE:meshckpt_internals>)
